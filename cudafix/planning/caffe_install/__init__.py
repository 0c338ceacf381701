"""Plan `install caffe` on Linux: from the source to a `caffe` and a pycaffe in an environment."""
