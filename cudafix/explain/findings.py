"""Group messages by the cause that they share, and word each group as a finding."""

import re
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from fnmatch import fnmatchcase

from compat_matrix import Matrix
from cudafix.explain.consumers import another_build, own_environment
from cudafix.explain.message_specs import MessageSpec, message_specs
from cudafix.explain.packages import EXTENSIONS
from cudafix.explain.paste import Match, Paste
from cudafix.faults import FAULTS, fill_template, new_finding
from cudafix.frameworks.names import TITLES
from cudafix.model.findings import Finding
from cudafix.model.libraries import is_gpu_library
from cudafix.model.secrets import redact
from cudafix.model.versions import major, numbers, release
from cudafix.model.wording import listing

WANT_LIBRARIES = ("library.missing", "cudnn.version-mismatch")
# How the ids start of the faults that one package can have while the others work.
OF_A_PACKAGE = ("library.", "cudnn.", "framework.", "toolkit.", "gpu.arch-unsupported", "driver.too-old")

_POSIX_ONLY = re.compile(r"\b(sudo|grep|find|lspci|ls|cat|env|printenv|which|dkms|ldconfig)\b|^\w+=")
_MOST_ALTERNATIVES = 4
_MOST_QUOTED = 3
_MOST_COMPARED = 100  # choosing the quotes compares every pair
_LONGEST_QUOTE = 240


@dataclass(frozen=True, kw_only=True)
class Hypothesis(Finding):
    """A finding that rests on messages."""

    quotes: tuple[str, ...] = ()  # the part of the evidence that repeats them
    test: str = ""  # the one command that tells it from its alternatives
    reading: str = ""  # what that command's output means
    explained_by: tuple[str, ...] = ()  # patterns for the faults that would account for the messages
    package: str = ""  # the installed package that the messages come from
    is_checked: bool = True  # whether `check` has a rule for what they show


@dataclass(frozen=True)
class Needs:
    """What the messages tell the solver."""

    framework: str = ""
    cuda: str = ""  # that it was built for
    cudnn: str = ""
    driver_cuda: str = ""
    libraries: tuple[str, ...] = ()
    is_solvable: bool = True


@dataclass
class Case:
    """Messages that share a cause. The first is the most specific, and the others follow from the same cause."""

    causes: list[str]  # the likeliest first
    matches: list[Match]

    @property
    def spec(self) -> MessageSpec:
        return message_specs()[self.matches[0].kind]

    @property
    def libraries(self) -> list[str]:
        """The libraries that the messages name."""
        return list(dict.fromkeys(match.values.library for match in self.matches if match.values.library))

    @property
    def package(self) -> str:
        """The installed package that the messages come from, or ""."""
        return next((match.package for match in self.matches if match.package), "")

    def absorb(self, match: Match, causes: list[str], favoured: Collection[str]) -> bool:
        """Add a message if one of this case's causes explains it, and keep only the causes that explain both."""
        spec = message_specs()[match.kind]
        if self.spec.severity == "warning" and spec.severity == "error":
            return False
        lead = self.causes[0]
        lead_explains_it = any(fnmatchcase(lead, pattern) for pattern in (*spec.causes, *spec.follows))
        shared = [cause for cause in self.causes if cause in causes]
        if not shared and not lead_explains_it:
            return False
        if shared and lead_explains_it and lead in favoured:
            # A vaguer message does not displace a cause that explains it and that the rest of the text points to.
            self.causes = list(dict.fromkeys([lead, *shared]))
        elif shared:
            self.causes = shared
        self.matches.append(match)
        return True


def finding_of(case: Case, paste: Paste) -> Hypothesis:
    """Word a case as its likeliest cause, with the others as alternatives."""
    spec, values = case.spec, _template_values(case, paste)
    first, *others = [_finding_for(cause, spec, values) for cause in case.causes[: 1 + _MOST_ALTERNATIVES]]

    quotes = _quotes(case.matches)
    notes = [match.note for match in case.matches if match.note]
    evidence = [*quotes, *notes[:1]]
    if others or first.id == spec.causes[0]:  # otherwise the sentence is about a cause that was ruled out
        evidence.append(fill_template(spec.says, values))

    if case.package and case.package not in first.summary and first.id.startswith(OF_A_PACKAGE):
        evidence.append(f"The message comes from {case.package}.")

    advice, other_build = first.advice, ""
    if first.id in WANT_LIBRARIES and spec.versions_help:
        wanted = values.get("release", "")
        other_build = another_build(wanted, case.package, paste, paste.matrix)
        if other_build:
            advice = f"{other_build} Otherwise, {advice[0].lower()}{advice[1:]}"
        else:
            advice += own_environment(wanted, paste)

    test, reading = _deciding_test(spec, values, paste) if others else ("", "")
    return Hypothesis(
        id=first.id,
        severity=spec.severity,
        subject=first.subject,
        summary=first.summary,
        evidence=tuple(filter(None, evidence)),
        advice=advice,
        alternatives=tuple(others),
        quotes=quotes,
        test=test,
        reading=reading,
        explained_by=(*case.causes, *spec.follows),
        package=case.package,
        is_checked=spec.is_checked,
        detail=Needs(
            framework=paste.framework,
            cuda=values.get("cuda", ""),
            cudnn=values.get("wanted", "") if first.id == "cudnn.version-mismatch" else "",
            driver_cuda=values.get("runs", ""),
            libraries=tuple(filter(is_gpu_library, case.libraries)),
            is_solvable=spec.versions_help and not other_build,
        ),
    )


def guess_of(case: Case, paste: Paste) -> Hypothesis:
    """Word a guess: as info, so that it raises no alarm, and with a check in place of a fix."""
    finding = finding_of(case, paste)
    return replace(
        finding,
        severity="info",
        summary=f"{FAULTS[finding.id].title}, perhaps",
        evidence=(*finding.quotes, "That is no message that cudafix knows, so this is a guess from its words."),
        advice="Run `cudafix check` on that machine before you change anything.",
        alternatives=tuple(replace(other, severity="info") for other in finding.alternatives),
    )


def harmless_finding(alike: list[Match]) -> Finding:
    """Word messages of one kind that show no fault of the CUDA stack."""
    kind = alike[0].kind
    spec, values = message_specs()[kind], alike[0].values.for_templates()
    return new_finding(
        spec.id,
        severity="info",
        subject=kind,
        evidence=(*_quotes(alike)[:1], fill_template(spec.says, values)),
        values=values,
        summary=fill_template(spec.summary, values),
        advice=fill_template(spec.advice, values),
    )


def confirmed(hypothesis: Hypothesis, finding: Finding) -> Hypothesis:
    """Return a rule's finding, which knows more than the hypothesis, with the messages that it explains."""
    parts = {part.name: getattr(finding, part.name) for part in fields(Finding)}
    return replace(
        Hypothesis(**parts, quotes=hypothesis.quotes, explained_by=(finding.id,), package=hypothesis.package),
        severity="error" if hypothesis.severity == "error" else finding.severity,
        evidence=tuple(dict.fromkeys((*hypothesis.quotes, *finding.evidence))),
    )


def _finding_for(cause: str, spec: MessageSpec, values: dict[str, str]) -> Finding:
    subject = values.get("path") or values.get("library") or values.get("gpu") or cause.partition(".")[0]
    if values.get("package") in EXTENSIONS and cause.startswith(("framework.", "gpu.arch-unsupported")):
        subject = values["package"]
    summary = advice = ""
    if cause == spec.causes[0]:
        summary, advice = fill_template(spec.summary, values), fill_template(spec.advice, values)
    return new_finding(
        cause, severity=spec.severity, subject=subject, evidence=(), values=values, summary=summary, advice=advice
    )


def _deciding_test(spec: MessageSpec, values: dict[str, str], paste: Paste) -> tuple[str, str]:
    """Return the command that tells the causes apart, and how to read its output."""
    test = fill_template(spec.test, values)
    if not test or (paste.is_windows and _POSIX_ONLY.search(test)):
        return "cudafix check", "On that machine, in that environment."
    return test, fill_template(spec.reading, values)


def _quotes(matches: list[Match]) -> tuple[str, ...]:
    """Quote the longest message of each kind, and none that another one contains."""
    matches = [match for match in matches[:_MOST_COMPARED] if match.text]
    texts = {match.text for match in matches}
    whole = [match for match in matches if not any(match.text in other for other in texts - {match.text})]
    longest = {match.kind: match for match in sorted(whole, key=lambda match: len(match.text))}
    chosen = list(dict.fromkeys(match.text for match in whole if longest[match.kind] is match))
    return tuple(_quote(text) for text in chosen[:_MOST_QUOTED])


def _quote(text: str) -> str:
    text = redact(text)  # first, since a cut may part a secret from its name
    if len(text) > _LONGEST_QUOTE:
        text = f"{text[:80]} ... {text[-140:]}"
    return f'The text says "{text.rstrip(".:,( ")}".'


# -- The values that templates may use


def _template_values(case: Case, paste: Paste) -> dict[str, str]:
    """Collect what the text states, then the messages' own values over that, then what the matrix adds to both."""
    values = _stated_values(paste)
    for match in reversed(case.matches):
        values |= match.values.for_templates()
    values["package"] = case.package
    if case.libraries:
        values |= _library_values(case.libraries, paste.matrix)
    if values.get("sm"):
        values["targets"] = _releases_targeting(int(values["sm"]), paste.matrix)
    return {name: value for name, value in values.items() if value}


def _stated_values(paste: Paste) -> dict[str, str]:
    title = TITLES.get(paste.framework, "")
    values = {
        "framework": title,
        paste.framework: title,  # so that a template with {tensorflow} is used for that framework alone
        "windows": "Windows" if paste.is_windows else "",
        "driver": paste.snapshot.driver.loaded.value or "",
        "runs": paste.driver_cuda,
        "toolkit": paste.toolkit,
        "python": paste.snapshot.python.value.version if paste.snapshot.python.value else "",
    }
    gpu = paste.only_gpu
    if gpu:
        values["sm"] = str(gpu.sm or "")
        if gpu.name != f"sm_{gpu.sm}":
            values["gpu"] = gpu.name
    return values


def _library_values(names: list[str], matrix: Matrix) -> dict[str, str]:
    values = {
        "dll": next((name for name in names if name.endswith(".dll")), ""),
        "release": _release_of(names[0], matrix),
    }
    if len(names) > 3:
        values["libraries"] = listing([*names[:2], f"{len(names) - 2} more"])
    elif len(names) > 1:
        values["libraries"] = listing(names)
    return values


def _releases_targeting(sm: int, matrix: Matrix) -> str:
    """Name the CUDA releases that compile for a capability, as in "11.1 and later" or "8.0 to 12.9"."""
    releases = matrix.cuda_releases()
    targeting = [row.cuda for row in releases if sm in row.sms]
    if not targeting:
        return ""
    if targeting[-1] == releases[-1].cuda:
        return f"{targeting[0]} and later"
    return f"{targeting[0]} to {targeting[-1]}"


def _release_of(library: str, matrix: Matrix) -> str:
    """Name the release that a library is part of, as in "CUDA 11" or "cuDNN 8". Its own number need not be CUDA's."""
    dll_digits = library.removesuffix(".dll").partition("64_")[2].partition("_")[0]
    if "cudnn" in library:
        version = dll_digits or library.partition(".so.")[2]
        return f"cuDNN {major(version)}" if numbers(version) else ""
    if library.startswith("cudart64_") and dll_digits.isdecimal():
        return f"CUDA {_cuda_of_runtime_dll(dll_digits)}"
    releases = matrix.releases_with(library)
    if len(releases) == 1:
        return f"CUDA {release(releases[0])}"
    majors = {major(each) for each in releases}
    return f"CUDA {majors.pop()}" if len(majors) == 1 else ""


def _cuda_of_runtime_dll(digits: str) -> str:
    """Read the number in cudart64_N.dll: 75 is 7.5, 101 is 10.1, 110 is every 11.x, and 12 is 12."""
    if digits == "110":
        return "11"
    if len(digits) == 3 or digits[0] in "789":
        return f"{digits[:-1]}.{digits[-1]}"
    return digits
