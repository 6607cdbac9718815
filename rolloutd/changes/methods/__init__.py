"""The ways of shrinking a session. docs/design.md says how to add one."""

from rolloutd.changes.methods import empty, lean, native, offload, vault
from rolloutd.changes.methods.method import Method
from rolloutd.errors import UsageError
from rolloutd.planning.policy import Leaves, Policy, Terms
from rolloutd.profiles.profile import Limits, Profile
from rolloutd.watch import Mode, Watch

METHODS: dict[str, Method] = {
    method.name: method
    for method in (lean.Lean(), empty.Empty(), native.Native(), vault.Vault(), offload.Offload())
}


def is_suitable(name: str, profile: Profile) -> bool:
    """Whether the user may choose it."""
    return name in METHODS and METHODS[name].suits(profile) and not METHODS[name].by_request_only


def require_suitable(name: str, profile: Profile) -> None:
    if not is_suitable(name, profile):
        choices = [each for each in METHODS if is_suitable(each, profile)]
        advice = f"Use one of: {', '.join(choices)}." if choices else "It has none to choose; leave this out."
        raise UsageError(f"{name} is not a method of the {profile.name} profile. {advice}")


def method_of(watch: Watch) -> Method:
    assert watch.method, "it is only observed"
    return METHODS[watch.method]


def terms_for(watch: Watch) -> Terms:
    return METHODS[watch.method].terms(watch.profile) if watch.method else Terms()


def policy_for(watch: Watch, *, by_daemon: bool = False) -> Policy:
    manages = watch.mode == Mode.MANAGE
    archives = watch.mode != Mode.OBSERVE
    terms, diverts = terms_for(watch), by_daemon and watch.diverts
    return Policy(
        watch.limits if terms.has_quotas else Limits(idle_after=watch.limits.idle_after),
        terms,
        rotates=manages and terms.leaves != Leaves.ALL_OF_IT,
        lossless=archives and (manages or terms.leaves != Leaves.ITS_PACKED_FORM),
        removes=manages and terms.has_quotas,
        trims=manages and terms.has_quotas,
        diverts=diverts and terms.can_divert,
    )
