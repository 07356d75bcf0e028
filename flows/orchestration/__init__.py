"""Pipelines as Prefect flows. No other package imports prefect."""

from unsal.flows.runtime.environment import configure_environment

configure_environment()  # a deployment's process starts by importing this package
