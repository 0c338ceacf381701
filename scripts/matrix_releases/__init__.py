"""Make the matrix's table of releases from the wheels on the package index. No package's code is run."""
