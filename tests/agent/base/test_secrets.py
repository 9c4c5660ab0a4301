import pytest

from headrace.base.secrets import is_secret_in_request, is_secret_name, is_secret_setting, redact, secrets_in


def test_secrets_are_found_at_any_depth():
    document = {"driver": {"Uid": "sa", "PWD": 1234, "Password": ""}, "all": [{"sasl.password": "x", "token": None}]}
    assert secrets_in(document) == ["1234", "x"]


def test_a_secret_is_hidden_as_given_and_as_a_connection_string_spells_it():
    assert redact("Pwd={w1nd;{farm}}=ok}; xw1nd;{farm}=okx", ["w1nd;{farm}=ok"]) == "Pwd={***}; x***x"


def test_a_short_secret_leaves_other_words_whole():
    assert redact("message: Pwd=sa;", ["sa", "", " "]) == "message: Pwd=***;"


@pytest.mark.parametrize(
    "name", ["PWD", "clientSecret", "api_key", "Cookie", "AccessKey", "credentials", "ssl.key.pem"]
)
def test_a_secrets_name_is_one_in_a_log_a_request_and_a_form(name):
    assert (is_secret_name(name), is_secret_in_request(name), is_secret_setting("config", name)) == (True, True, True)


@pytest.mark.parametrize("name", ["keyColumn", "hostKey", "privateKeyFile", "design", "author"])
def test_a_setting_that_only_looks_like_a_secret_stays_readable(name):
    assert (is_secret_name(name), is_secret_setting("config", name)) == (False, False)
