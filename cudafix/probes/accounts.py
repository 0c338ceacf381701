"""List the machine's users and their home folders."""

import os
import posixpath
from typing import NamedTuple

from cudafix.host.machine import Host

# What service accounts are given in place of a home.
_NO_HOMES = ("/", "/bin", "/sbin", "/dev", "/proc", "/run", "/usr", "/usr/bin", "/usr/sbin", "/tmp", "/nonexistent")
_FIRST_PERSON = 1000


class Account(NamedTuple):
    name: str
    uid: int | None  # None for a home that /etc/passwd does not list
    home: str

    @property
    def is_a_persons(self) -> bool:
        """Whether it is neither root's nor a service's."""
        return self.home != "/root" and (self.uid is None or self.uid >= _FIRST_PERSON)


def all_accounts(host: Host) -> list[Account]:
    """Return each user who has a home. Those from LDAP are not in /etc/passwd, and are known by their folders."""
    accounts: dict[str, Account] = {}
    for line in host.text("/etc/passwd").splitlines():
        fields = line.split(":")
        if len(fields) == 7 and fields[2].isdecimal() and len(fields[2]) <= 10 and fields[5].startswith("/"):
            home = posixpath.normpath(fields[5])
            if home not in _NO_HOMES:
                accounts.setdefault(home, Account(fields[0], int(fields[2]), home))
    for home in ("/root", *(f"/home/{name}" for name in host.names("/home") if name != "lost+found")):
        accounts.setdefault(home, Account(posixpath.basename(home), None, home))
    return list(accounts.values())


def own_account(host: Host, accounts: list[Account]) -> Account | None:
    """Return the user whom the environment variables belong to. A mounted system has none, unless HOME is given."""
    if not host.home:
        return None
    for account in accounts:
        if account.home == host.home:
            return account
    name = host.variables.get("USER") or host.variables.get("USERNAME") or posixpath.basename(host.home)
    return Account(name, os.geteuid() if host.live and not host.is_windows else None, host.home)
