"""Asks a device how busy it is now."""

from dataclasses import replace
from typing import cast

from latpred.device.connection import connect, known_address
from latpred.device.registry import check_has_agent, exclusive_use
from latpred.device.runner import LoadedRunner
from latpred.predictors.load import Load
from latpred.profiles.target import Target

_READING_S = 1.0


def read_live_load(target: Target) -> Load:
    """Ask a device's agent for its present load."""
    address = known_address(target.device)
    check_has_agent(target.device, address)
    target = replace(target, threads=target.threads or 1)
    # The reading keeps cores busy, which would disturb another latpred's timing.
    with exclusive_use(target.device), connect(target, address) as runner:
        return cast(LoadedRunner, runner).read_load(_READING_S)
