"""Lists the storage methods, which archive or shrink logs, and picks the one for a folder or a log.

A watch's `method` names one of them. docs/design.md says how to add another.
"""

import os
from dataclasses import replace

from rolloutd.agents import AGENTS, guardian_of
from rolloutd.agents.agent import Agent
from rolloutd.errors import UsageError
from rolloutd.log.reading.log import Log
from rolloutd.log.writing.edit import Editor
from rolloutd.policy.actions import Policy, Terms
from rolloutd.stores.beside.write import AsItIs, Empty, Lean
from rolloutd.stores.method import Method
from rolloutd.stores.native.write import Native
from rolloutd.stores.offloaded.write import Offload
from rolloutd.stores.vault.write import Vault
from rolloutd.watch import Watch, refuse_guarded

METHODS: dict[str, Method] = {each.name: each for each in (Lean(), Empty(), Native(), Vault(), Offload())}


def is_suitable(name: str, profile: Agent) -> bool:
    """Return whether the user may configure the storage method of this name for this agent's logs."""
    return name in METHODS and METHODS[name].suits(profile) and not METHODS[name].by_request_only


def require_suitable(name: str, profile: Agent) -> None:
    if not is_suitable(name, profile):
        choices = [each for each in METHODS if is_suitable(each, profile)]
        advice = f"Use one of: {', '.join(choices)}." if choices else "It has none to choose; leave this out."
        raise UsageError(f"{name} is not a method of the {profile.name} profile. {advice}")


def method_of(watch: Watch) -> Method:
    """Return the storage method that is configured for a watched folder.

    For a folder that has none and is only observed, return one that suits its agent.
    """
    if watch.method:
        return METHODS[watch.method]
    return next((each for each in METHODS.values() if each.suits(watch.profile)), METHODS["lean"])


def terms_for(watch: Watch) -> Terms:
    return method_of(watch).terms(watch.profile) if watch.method else Terms()


def policy_for(watch: Watch, *, by_daemon: bool = False) -> Policy:
    return Policy.of(watch, terms_for(watch), by_daemon=by_daemon)


def editor_of(log: Log, watch: Watch) -> Editor:
    return Editor(log, watch, method_of(watch))


def watch_on_request(log: Log, watch: Watch) -> Watch:
    """Return the folder's settings for a log that the user named, set to the method that stored it.

    So what a method has stored can be restored or deleted after that method is disabled.
    """
    name = log.method_in_use()
    if log.store == Lean.store and os.path.lexists(log.names.archive):
        # The generic profile made this archive, before the agent had a profile to guard its folder.
        guardian = guardian_of(log.names.folder)
        if guardian and guardian.uses_vault:
            return replace(watch, profile=guardian, method=Lean.name)
    if name is None or name == watch.method:
        return watch
    profile = next(filter(METHODS[name].suits, (watch.profile, *AGENTS.values())))
    return replace(watch, profile=profile, method=name)


def editor_on_request(log: Log, watch: Watch) -> Editor:
    """Return the object that locks and changes a log that the user has asked for by name.

    The watched folder's mode does not forbid such a request, but a folder whose agent needs its files
    unchanged is still refused.
    """
    watch = watch_on_request(log, watch)
    refuse_guarded(log.source, log.names.folder, watch)
    return editor_of(log, watch)


def method_for_redaction(log: Log, watch: Watch) -> Method:
    """Return the storage method with which to overwrite secrets in this log, going by how it is kept.

    There is one even for an agent whose files are otherwise never touched.
    """
    if watch.method and METHODS[watch.method].store == log.store:
        return METHODS[watch.method]
    if log.store == AsItIs.store and not os.path.lexists(log.names.archive):
        return AsItIs()
    return next(each for each in METHODS.values() if each.store == log.store)
