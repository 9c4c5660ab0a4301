import pytest

from headrace.base.secrets import is_secret, is_withheld, masked, redact, secrets_in


def test_secrets_are_found_at_any_depth():
    document = {"driver": {"Uid": "sa", "PWD": 1234, "Password": ""}, "all": [{"sasl.password": "x", "token": None}]}
    assert secrets_in(document) == ["1234", "x"]


@pytest.mark.parametrize("name", ["Uid", "User", "UserName"])
def test_a_password_is_found_under_each_name_of_a_drivers_user(name):
    assert secrets_in({"driver": {name: "scott/tiger"}}) == ["tiger"]


def test_a_password_is_found_before_oracles_service():
    assert secrets_in({"driver": {"Database": "scott/tiger@orcl"}}) == ["tiger"]


def test_a_secret_is_hidden_as_given_and_as_a_connection_string_spells_it():
    assert redact("Pwd={w1nd;{farm}}=ok}; xw1nd;{farm}=okx", ["w1nd;{farm}=ok"]) == "Pwd={***}; x***x"


def test_a_short_secret_leaves_other_words_whole():
    assert redact("message: Pwd=sa;", ["sa", "", " "]) == "message: Pwd=***;"


@pytest.mark.parametrize(
    "name",
    [
        "PWD",
        "clientSecret",
        "api_key",
        "Cookie",
        "AccessKey",
        "credentials",
        "ssl.key.pem",
        "Key",
        "Pass",
        "saslPasword",
    ],
)
def test_a_secrets_name_is_one_in_a_log_a_request_and_a_form(name):
    assert (is_secret(name), is_secret(name, "query"), is_withheld(name, "config")) == (True, True, True)


@pytest.mark.parametrize(
    "name", ["keyColumn", "hostKey", "privateKeyFile", "design", "author", "tokenUrl", "stationCode", "sslkey"]
)
def test_a_setting_that_only_looks_like_a_secret_stays_readable(name):
    assert (is_secret(name), is_withheld(name, "config")) == (False, False)


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        ("communicationAddress", "scott/ti/g@er@db:1521/orcl", "scott/***@db:1521/orcl"),
        ("communicationAddress", '"scott"/tiger@db', '"scott"/***@db'),
        ("Uid", "scott/tiger", "scott/***"),
        ("Uid", "ops.scott[app]/tiger", "ops.scott[app]/***"),
        ("brokers", "me@corp.example:tiger@two:9092", "me@corp.example:***@two:9092"),
        ("url", "sftp://me@corp.example:tiger@files/a.csv", "sftp://me@corp.example:***@files/a.csv"),
        ("url", "sftp://my name:12 a@b tiger@files/a.csv", "sftp://my name:***@files/a.csv"),
        ("path", "weather?q=Oslo&appid=tiger", "weather?q=Oslo&appid=***"),
        ("brokers", "one:9092,me:tiger@two:9092", "one:9092,me:***@two:9092"),
        ("url", "sftp://me:a tiger@home@files/a@b.csv", "sftp://me:***@files/a@b.csv"),
        ("baseUrl", "https://api/v1?a=1&code=tiger&b=2", "https://api/v1?a=1&code=***&b=2"),
        ("communicationAddress", "api.example/hook/9f8e7d6c5b4a", "api.example/hook/***"),
        ("path", "hook/T0k3nXyz/data", "hook/***/data"),
        ("path", "key/tiger-lily/data", "key/***/data"),
        ("path", "bot123456:ABC-DEFghijkl1234/getUpdates", "***/getUpdates"),
        ("driver", "Uid=me;Key={a;}}b};Pass=a tiger;App=x", "Uid=me;Key={***};Pass=***;App=x"),
        ("pqopt", "user=me password=tiger sslmode=require", "user=me password=*** sslmode=require"),
        ("body", '{"user": "me", "apiKey": "tiger', '{"user": "me", "apiKey": "***'),
    ],
)
def test_a_secret_is_found_within_a_text(name, text, shown):
    assert masked(text, name, "endpoints") == shown


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("path", "open?stationCode=OSL&from=[from]&key=${{ KEY }}&sig={vars.sig}"),
        ("path", "v2/wind-farm-01/WTG07/measurements2024/GetMeasurementsV2/last24hours"),
        ("url", "sftp://me@files:22/a@b.csv"),
        ("baseUrl", "https://api:8443?to=ops@example.com"),
        ("username", "hub.example/device-1"),
        ("tokenUrl", "https://login.example/3f2b8c1e-9a4d-4e6f-b1c2-7d8e9f0a1b2c/oauth2/token"),
        ("communicationAddress", "/srv/a1b2c3d4e5/plant.db"),
        ("topics", "plant/line@2"),
        ("query", "SELECT a.kw FROM a JOIN b ON a.token = b.token WHERE key=5"),
        ("", "http://historian:4516 is down. Write to ops@example.com"),
    ],
)
def test_an_ordinary_text_holds_no_secret(name, text):
    assert secrets_in(text, name, "endpoints") == []


@pytest.mark.parametrize(
    ("secret", "text", "shown"),
    [
        ("password", 'FATAL:  password authentication failed. Move it to "password".', None),
        ("password", "Pwd=password;password=password", "Pwd=***;password=***"),
        ("postgres", 'password authentication failed for user "postgres" at /run/postgres/x', None),
        (
            "north-ridge",
            '"north-ridge" sends north-ridge/kw. Pwd=north-ridge',
            '"north-ridge" sends north-ridge/kw. Pwd=***',
        ),
        ("30", "12:30 line 30: 30 rows", None),
        ("123456", "1234567 rows, 123456", "1234567 rows, ***"),
        (
            "tiger",
            'scott/tiger@db, "tiger", bad password tiger, refused: tiger',
            'scott/***@db, "***", bad password ***, refused: ***',
        ),
        ("a tiger", "/a%20tiger/", "/***/"),
    ],
)
def test_hiding_leaves_other_text_whole(secret, text, shown):
    assert redact(text, [secret], ["north-ridge"]) == (shown or text)
