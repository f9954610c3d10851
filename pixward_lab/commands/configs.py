"""`pixward configs`."""

lazy from tabulate import tabulate

lazy from pixward_lab.stages.config_files import list_shipped_configs


def configs() -> None:
    """List the shipped configs."""
    print(tabulate(list_shipped_configs().items(), tablefmt="plain"))
