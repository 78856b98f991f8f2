"""Text that is safe to show: no credentials in it, and nothing that a terminal would obey."""

import re

_USER = re.compile(r"(?:(?<=://)[^/\s@]*:|(?<=http://)|(?<=https://))[^/\s?]*@")
_QUERY = re.compile(r"(://[^\s?]*(?: [^\s?:]*){0,8}?\.\w+|://[^\s?]*)\?(\S*[^\s:;,.)'\"])")


def redact(text: str) -> str:
    """`text` without the password of any URL in it, or the values in its query.

    Every value is masked, since a signature can go by any name. S3's `versionId` is known to be none.
    """
    if "://" not in text:
        return text
    text = _USER.sub("", text) if "@" in text else text
    return _QUERY.sub(_masked, text) if "?" in text else text


def _masked(match: re.Match[str]) -> str:
    is_web = match.string[: match.start()].lower().endswith(("http", "https"))

    def masked(parameter: str) -> str:
        name, equals, value = parameter.partition("=")
        if not equals:  # Off the web, a lone question mark is a part of a name or a pattern.
            return "***" if is_web else parameter
        return parameter if name == "versionId" else f"{name}=***" if value.strip("=") else "***"

    return f"{match[1]}?{'&'.join(map(masked, match[2].split('&')))}"


def shown(text: object) -> str:
    """One line, redacted, with control characters as escapes such as \\x1b."""
    text = redact(str(text))
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
