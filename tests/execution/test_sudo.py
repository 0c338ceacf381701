from cudafix.execution.elevated import carried


def test_the_users_index_settings_go_past_sudo_and_nothing_that_loads_code():
    settings = dict.fromkeys(("PIP_INDEX_URL", "PIP_CERT", "UV_DEFAULT_INDEX", "https_proxy", "SSL_CERT_FILE"), "x")
    others = dict.fromkeys(("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "HOME", "HF_TOKEN"), "x")
    assert carried(settings | others) == settings
