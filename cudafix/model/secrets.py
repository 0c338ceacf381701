"""Find passwords and tokens in text, and hide them.

`redact` is for what people read. What is executed or restored must stay exact, so it is never passed through here.
Every pattern either starts at the beginning of a word or has a bounded length, which keeps the cost linear.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from cudafix.model.patterns import regex

HIDDEN = "***"

Span = tuple[int, int]

# Sought everywhere, a value such as POSTGRES_PASSWORD=postgres would spoil paths and sentences.
_UNLIKE_A_WORD = regex(r"(?=.*[0-9A-Z]).{12,}", re.DOTALL)

_TOKEN = regex(
    r"""(?<![A-Za-z0-9])(?:
        (?:hf_|api_org_|gh[pousr]_|npm_|gsk_|r8_|sk-|[sr]k_live_)[A-Za-z0-9]{16,}
      | (?:github_pat_|gl(?:pat|dt|rt|cbt|ptt)-|nvapi-|xox[abprs]-|pypi-Ag|AIza|ya29\.|wandb_v1_|dckr_pat_
          |sk-(?:proj|ant|or|svcacct|admin)-)[\w-]{16,}
      | A[KS]IA[A-Z0-9]{16}
      | dapi[0-9a-f]{32}
      | (?<![_-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*
      | (?:(?<=--key[=\ ])|(?<=\(key=["']))[A-Za-z0-9]{32,}  # a short one is some other key
      | (?:(?<=hooks\.slack\.com/services/)|(?<=/api/webhooks/))[\w/-]{16,}
      | (?<=[Bb]earer\ )[\w.~+/=-]{8,}
      | (?<=PRIVATE\ KEY-----)(?:[\s\\]+[A-Za-z0-9+/=]+)+
    )""",
    re.VERBOSE | re.ASCII,
)

# What may stand before a secret. Whether it does depends on the name.
_LABEL = regex(
    r"""(?<![\w./\\-])(?:
        (?P<command>
            wandb\ login(?:\ --[a-z]{1,20}){0,3}\ | sshpass\ -p\ ? | --pass[=\ ]
          | curl\ (?:[^\n]{0,200}?\ )?(?:-u|--user)\ | (?:docker|podman)\ login\ (?:[^\n;&|]{0,200}?\ )?-p\ )
      | (?:setenv|set\ -[a-zA-Z]{1,3}|ENV)[ \t(]{1,8}["']?(?P<declared>\w+)(?:["'],)?[ \t]+  # csh, fish, Lmod, Docker
      | (?P<flag>--?\w[\w.-]*)(?:[ \t]+(?![\s=-])|["'],\ ?(?!["'\ ]?-))  # --token X, and '--token', 'X'
      | (?P<name>[\w.-]+)(?:\\?["']\]?)?(?:=(?!=)|[ \t]{1,8}=[ \t]+|:(?![:/])[ \t]*)  # X=, X = and "X":
    )""",
    re.VERBOSE,
)
_VALUE = regex(
    r"""(?:(?:\\?["'])?(?i:bearer|basic|token)\ +(?=\S))?(?:
        \\"(?P<escaped>[^"\\\n]*)
      | (?:'"'"'|'\\''|')(?P<single>[^'\n]*)
      | "(?P<double>(?:[^"\\\n]|\\.)*)
      | (?P<bare>(?:\\\ |(?!&&|\\"|;export\ |;\w{1,100}=)[^\s"'`])+)
    )""",
    re.VERBOSE,
)
_REFERENCE = r"\$\{\w+\}|\$[A-Z_][A-Z0-9_]*|%\w+%|\$env:\w+"
# Another variable, a placeholder, a switch, or the version of a package such as google-auth.
_HARMLESS_VALUE = regex(
    rf"{_REFERENCE}|\$\(.*|\*+|<[\w|/-]*>?|[01]|(?i:true|false|none|null|yes|no|on|off)|=\d[\w.+]*|\d+(?:\.\d+)+(?:=\w+)?"
)
_PATH = regex(r"(?:~|\.\.?|[A-Za-z]:|/[\w.-]+)(?:[/\\][\w.@-]+)+/?")
_AWS_SECRET_KEY = regex(r"[A-Za-z0-9+/]{40}")  # one in 64 starts with a slash, like a path

_USER_INFO = regex(
    r"""(?:://|(?i:proxy)[= ](?![a-z0-9]{1,10}://)(?=[^\s:@]{1,100}:[^\s@]{1,200}@))(?P<user>
        [^\s/"<>?]{1,4096}
      | [^\s/:@"<>\[]{0,100}:(?!\d{1,5}[/?])[^\s@"<>]{1,200}  # a password with / or ?, but not host:8080/@scope
    )@""",
    re.VERBOSE,
)
_ADDRESS = regex(r"""(?:://|\burl: |\bconda\.anaconda\.org)[^\s"'<>]*""")
# A forum's /t/title-of-topic/1234 is not conda's /t/TOKEN/channel.
_CONDA_TOKEN = regex(r"/t/(?P<token>[\w-]{6,})(?=/(?!\d+(?![\w.-])))")
_PARAMETER = regex(r"""[?&](?P<name>[\w.-]+)=(?P<value>[^\s"'`<>&#?]*[^\s"'`<>&#?.,:;)])""")
_SECRET_PARAMETER = regex(r"(?:.*[-_])?(?:sig|signature|key|jwt|hmac)|awsaccesskeyid", re.IGNORECASE)

_WORD = regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = regex(
    r"\w*(?:password|passwd|passphrase|secret|apikey|accesskey|secretkey)|(?:auth|access|api|hf)?token"
    r"|credentials?|auth|authorization|cookie"
)
_SECRET_VARIABLE = regex(r"PASSW|SECRET|CREDENTIAL|TOKEN(?![A-Z])|API_?KEY|_(?:KEY|PASS|PWD|PAT)$|^SSHPASS$")
# The word before "key".
_SECRET_KEY = regex(r"api|access|secret|private|account|auth|license|encryption|master|wandb|hf|openai|ngc|comet")
# Names of other things: where a secret is kept, a language model's tokens, a key that is public or sorts.
_HARMLESS_NAME = regex(
    r".*_(?:file|path|dir|name|url|type|stdin|limit|length|len|count|size|budget|ids?)"
    r"|(?:.*_)?(?:[be]os|pad|unk|sep|cls|mask|stop|start|end|special|image|next|first|last|per|max|min)_token"
    r"|(?:.*_)?(?:public|pub|gpg|sort|cache|primary|partition)_key"
    r"|(?:.*_)?(?:no|disable|ask)_.*"
)
_RUNS_A_SCRIPT = regex(r"-[a-z]*c|/c|-command", re.IGNORECASE)  # sh -c, bash -lc, cmd /c


def redact(text: str, known: Collection[str] = ()) -> str:
    """Return the text with *** in place of each secret. `known` are further secrets, as from `secret_values`."""
    for value in known:
        text = text.replace(value, HIDDEN)
    return replace_secrets(text, lambda secret: HIDDEN)


def redact_arguments(arguments: Sequence[str], known: Collection[str] = ()) -> list[str]:
    """Return a command's arguments with *** in place of each secret.

    Call this before quoting and joining them: only here is it certain where a password with spaces ends.
    """
    redacted = []
    for index, argument in enumerate(arguments):
        earlier = arguments[max(index - 6, 0) : index]
        name, _, value = argument.partition("=")
        is_script = bool(earlier and _RUNS_A_SCRIPT.fullmatch(earlier[-1]))
        is_pin = bool(re.match(r"=\d", value))  # google-auth==2.* is no variable, whatever follows the version
        if _expects_secret(earlier) and not argument.startswith("-") and _may_be_secret(argument):
            redacted.append(HIDDEN)
        elif not is_script and not is_pin and re.fullmatch(r"[\w.+-]+", name) and is_secret_variable(name, value):
            redacted.append(f"{name}={HIDDEN}")
        else:
            redacted.append(redact(argument, known))
    return redacted


def redact_data(data: Any, known: Collection[str] = (), *, exact_keys: Collection[str] = ()) -> Any:
    """Return JSON-like data with every string redacted, except for what stands under one of `exact_keys`."""
    if isinstance(data, str):
        return redact(data, known)
    if isinstance(data, list | tuple):
        return [redact_data(item, known, exact_keys=exact_keys) for item in data]
    if isinstance(data, dict):
        return {
            key: value if key in exact_keys else redact_data(value, known, exact_keys=exact_keys)
            for key, value in data.items()
        }
    return data


def replace_secrets(text: str, replacement: Callable[[str], str]) -> str:
    """Return the text with `replacement(secret)` in place of each secret."""
    pieces, position = [], 0
    for start, end in find_secrets(text):
        pieces += [text[position:start], replacement(text[start:end])]
        position = end
    return "".join(pieces) + text[position:]


def find_secrets(text: str) -> list[Span]:
    """Return where each secret starts and ends, in order and without overlaps."""
    spans = [found.span() for found in _TOKEN.finditer(text)]
    spans += _labelled_values(text)
    spans += _address_secrets(text)
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def is_secret_name(name: str) -> bool:
    """Return whether a variable, option or header of this name holds a secret: HF_TOKEN, --api-key, Authorization."""
    words = [word.lower() for word in _WORD.findall(name[-100:])]
    if words[-3:] == ["access", "key", "id"]:
        return True
    # In this order, most runs never compile the long pattern.
    return bool(words) and _sounds_secret(name, words) and not _HARMLESS_NAME.fullmatch("_".join(words))


def _sounds_secret(name: str, words: Sequence[str]) -> bool:
    if name.isupper() and _SECRET_VARIABLE.search(name):
        return True
    if words[-1] == "key":
        return len(words) > 1 and bool(_SECRET_KEY.fullmatch(words[-2]))
    return bool(_SECRET_WORD.fullmatch(words[-1]))


def is_secret_variable(name: str, value: str) -> bool:
    """Return whether the whole value is a secret, and not a switch or the path of a file that holds one."""
    return is_secret_name(name) and _may_be_secret(value)


def secret_values(variables: Mapping[str, str]) -> list[str]:
    """Return the secrets among environment variables, longest first, to be recognised wherever they turn up."""
    values = {value for name, value in variables.items() if is_secret_variable(name, value)}
    return sorted((value for value in values if _UNLIKE_A_WORD.match(value)), key=len, reverse=True)


def without_credentials(address: str) -> str:
    """Return a URL with its secrets left out, not masked, so that it works with ~/.netrc or the tool's own login."""
    redacted = redact(address)
    if redacted == address or "://" not in address:
        return redacted
    address = redacted.replace(f"{HIDDEN}@", "").replace(f"/t/{HIDDEN}/", "/")
    address, hash_sign, fragment = address.partition("#")
    address, _, query = address.partition("?")
    parameters = [parameter for parameter in query.split("&") if parameter and not parameter.endswith(HIDDEN)]
    if parameters:
        address += "?" + "&".join(parameters)
    return address + hash_sign + fragment


def _may_be_secret(value: str) -> bool:
    if not value or _HARMLESS_VALUE.fullmatch(value):
        return False
    return bool(_AWS_SECRET_KEY.fullmatch(value)) or not _PATH.fullmatch(value)


def _expects_secret(earlier: Sequence[str]) -> bool:
    """Return whether these arguments end in something like --token."""
    text = " ".join(argument[-100:] for argument in earlier) + " "
    return any(
        label.end() == len(text) and not label["name"] and _announces_secret(label) for label in _LABEL.finditer(text)
    )


def _announces_secret(label: re.Match[str]) -> bool:
    return bool(label["command"]) or is_secret_name(label["declared"] or label["flag"] or label["name"])


def _labelled_values(text: str) -> Iterator[Span]:
    """Yield the values of NAME=VALUE, --name VALUE and Name: VALUE, where the name says that they are secret."""
    position = 0
    while label := _LABEL.search(text, position):
        position = label.end()
        is_parameter = text[label.start() - 1 : label.start()] in ("?", "&") and label["name"]
        if is_parameter or not _announces_secret(label):
            continue
        value = _VALUE.match(text, position)
        if not value or not value.lastgroup:
            continue
        position = value.end()
        start, secret = value.start(value.lastgroup), value[value.lastgroup]
        if value.lastgroup == "bare":
            secret = secret.rstrip(".,;)]")
        # "unexpected token: name" is a parser's complaint, and in 'TOKEN=' the quote is a closing one.
        is_prose = label[0].lower().startswith("token:") and (secret.isalpha() or len(secret) < 4)
        if _may_be_secret(secret) and not is_prose and not secret.startswith(" "):
            yield start, start + len(secret)


def _address_secrets(text: str) -> Iterator[Span]:
    """Yield user:password@, token@, conda's /t/TOKEN/, and parameters such as ?token= and &X-Amz-Signature=."""
    if not any(sign in text for sign in ("@", "/t/", "?", "&")):  # spares a check the compiling of these patterns
        return
    for found in _USER_INFO.finditer(text):
        password = found["user"].rpartition(":")[2]
        is_login_name = ":" not in found["user"] and text.endswith("ssh", 0, found.start())  # ssh://git@
        if found["user"] and not is_login_name and not re.fullmatch(_REFERENCE, password):
            yield found.span("user")
    for address in _ADDRESS.finditer(text):
        for found in _CONDA_TOKEN.finditer(text, *address.span()):
            yield found.span("token")
    for found in _PARAMETER.finditer(text):
        name = found["name"]
        if (is_secret_name(name) or _SECRET_PARAMETER.fullmatch(name)) and _may_be_secret(found["value"]):
            yield found.span("value")
