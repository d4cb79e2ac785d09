"""The operator's HTTP proxy, as HTTPS_PROXY and its kin name it."""

import os
from collections.abc import Mapping
lazy from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

_NAMES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
VARIABLES = (*_NAMES, *map(str.upper, _NAMES))

Proxies = Mapping[str, str]
"""The variables' values under "http", "https", "all" and "no"."""


def adopt(dotenv: Mapping[str, str]) -> None:
    """Copy the proxy variables of .env into the process's environment, where HTTP libraries look for them."""
    already_set = {name.lower() for name in os.environ}
    os.environ.update({n: dotenv[n] for n in VARIABLES if n in dotenv and n.lower() not in already_set})


def in_both_cases(environment: Mapping[str, str]) -> dict[str, str]:
    """The proxy variables for a program. Some read only one case, as curl does of http_proxy."""
    values = {name: environment.get(name, environment.get(name.upper())) for name in _NAMES}
    return {name: value for name in VARIABLES if (value := values[name.lower()])}


def configured() -> Proxies:
    return getproxies_environment()


def proxy_for(scheme: str, host_and_port: str, proxies: Proxies) -> str | None:
    """The URL of the proxy for a destination, or None to connect directly."""
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass_environment(host_and_port, proxies):
        return None
    return _as_url(proxy)


def passwords(environment: Mapping[str, str]) -> set[str]:
    """The passwords in the proxies' URLs, as written."""
    logins = (_as_url(environment.get(name, "")).partition("://")[2].rpartition("@")[0] for name in VARIABLES)
    return {login.partition(":")[2] for login in logins} - {""}


def speaks_http(proxy: str) -> bool:
    return proxy.lower().startswith(("http://", "https://"))


def unusable(scheme: str) -> str:
    """What to say of a proxy that cannot be used. It is never bypassed."""
    return f"{scheme.upper()}_PROXY or ALL_PROXY must name an HTTP proxy, as in http://host:3128."


def _as_url(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"
