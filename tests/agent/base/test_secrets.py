from headrace.base.secrets import redact, secrets_in


def test_secrets_are_found_at_any_depth():
    document = {"driver": {"Uid": "sa", "PWD": 1234, "Password": ""}, "all": [{"sasl.password": "x", "token": None}]}
    assert secrets_in(document) == ["1234", "x"]


def test_a_secret_is_hidden_as_given_and_as_a_connection_string_spells_it():
    assert redact("Pwd={w1nd;{farm}}=ok}; xw1nd;{farm}=okx", ["w1nd;{farm}=ok"]) == "Pwd={***}; x***x"


def test_a_short_secret_leaves_other_words_whole():
    assert redact("message: Pwd=sa;", ["sa", "", " "]) == "message: Pwd=***;"
