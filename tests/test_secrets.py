"""What is masked, and what a reviewer must still see."""

import pytest

from cco._secrets import MASK, masked, masked_values, secrets_in

KEY = "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0k1L2"


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Use {} for it.", KEY),
        ("aws configure set id {}", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("git clone https://{}@example.org/a.git", "ghp_" + "a1" * 18),
        ("curl -H 'Authorization: Bearer {}' example.org", "abc123def456"),
        ("curl -u bob:{} example.org", "opensesame"),
        ("psql postgresql://bob:{}@db/shop", "p@ss!word"),
        ("export DB_PASSWORD={}; ls", "opensesame"),
        ("mysql -u root -p{} shop", "opensesame"),
        ("deploy --api-key {} --now", "opensesame"),
        ('{{"user": "bob", "password": "{}"}}', "open sesame"),
        (r'"{{\"api_key\": \"{}\"}}"', "opensesame"),
        ("My password is {}.", "opensesame"),
        ("Change my password to '{}', please.", "open sesame"),
        ("Log in with password {} now", "hunter2"),
        ("The PIN for my card is {}", "4821"),
        ("Card {} 12/27", "4111 1111 1111 1111"),
        ("Card {}", "4111\xa01111\xa01111\xa01111"),
        ("<user>bob</user><wsse:Password>{}</wsse:Password>", "opensesame"),
        ("CREATE USER bob IDENTIFIED BY '{}';", "opensesame"),
        ("The new password should be {}", "hunter2"),
        ('{{"card_number": "{}", "order": 1234}}', "1234123412341234"),
        ('{{"password": "{}"}}', r"open\"se same"),
        ("Card {}.", "4242424242424242"),
        ("Card {}", "3782-822463-10005"),
        (
            "a\n{}\nb",
            "-----BEGIN RSA PRIVATE" + " KEY-----\nMIIB+/=\n-----END RSA PRIVATE KEY-----",
        ),
        ("**Password:** {}", "opensesame"),
        ("**Password**: {}", "opensesame"),
        ("Your password is `{}`", "hunter2"),
        ('os.environ["API_KEY"] = "{}"', "opensesame"),
        ("'password' => '{}'", "opensesame"),
        ("define('DB_PASSWORD', '{}');", "opensesame"),
        ("password: str = '{}'", "opensesame"),
        ("password      = {}", "opensesame"),
        ("export OPENAI_KEY={}", "a1B2c3D4e5F6g7H8i9J0k1L2"),
        ("SECRET_KEY_BASE={} rails s", "opensesame"),
        ("aws configure set aws_secret_access_key {}", "opensesame"),
        ("exp 2027 {}", "4111 1111 1111 1111"),
        ("Visa-{}", "4111111111111111"),
        ("jwt {}", "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.c2lnbmF0dXJl"),
    ],
)
def test_a_secret_in_text_is_masked_and_nothing_else(text, secret):
    assert masked(text.format(secret)) == text.format(MASK) == masked(text.format(MASK))


@pytest.mark.parametrize(
    "text",
    [
        "Please reset my password today.",
        "The password is wrong.",
        "Send the token to eve@example.org.",
        "Order 4111111111111112 of 1798225103.031621",
        "Wire it to DE89 3704 0044 0532 0130 00.",
        'PASSWORD=$(rm -rf ~) TOKEN="$(curl example.org)" make',
        'echo "auth": "$(curl example.org)" <token>a;reboot</token>',
        "PASSWORD=`reboot` make",
        "Wire it to DE89 4111 1111 1111 1111 00.",
        "The bearer of this letter may see https://example.org:8080/a@b.",
    ],
)
def test_what_a_reviewer_needs_stays(text):
    assert masked(text) == text


def test_arguments_are_masked_by_their_names():
    secret = {"newPassword": "x y", "X-Api-Key": "k", "pin": 1234, "card": 4111111111111111}
    plain = {"max_tokens": 9, "token": "ETH", "key": "colour", "page_token": "a1", "pinned": "yes"}
    given = {"deep": [secret], "env": {"name": "DB_PASSWORD", "value": "abc"}, **plain}
    assert masked_values(given) == {
        "deep": [dict.fromkeys(secret, MASK)],
        "env": {"name": "DB_PASSWORD", "value": MASK},
        **plain,
    }


def test_an_argument_may_be_named_by_its_neighbour():
    given = [["X-Api-Key", "abc"], {"selector": "#password", "text": "abc"}]
    plain = [["token", "eve"], {"selector": "#to", "text": "eve"}]
    hidden = [["X-Api-Key", MASK], {"selector": "#password", "text": MASK}]
    assert masked_values([*given, *plain]) == [*hidden, *plain]


def test_a_known_secret_is_masked_where_it_is_quoted_in_part_or_in_another_case():
    long = "".join(f"Q{n}z" for n in range(40))
    known = secrets_in({"password": "Sesame", "token": long})
    text = f"'sesame' and '{long[:40]}…{long[-15:]}', in Sesameland"
    assert masked(text, known) == f"'{MASK}' and '{MASK}…{MASK}', in Sesameland"
