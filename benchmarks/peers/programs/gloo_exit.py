"""How a program that has used Gloo ends."""

import os
from typing import NoReturn

import torch.distributed as dist


def leave() -> NoReturn:
    """Skips Python's own shutdown, in which a Gloo thread that is still at work may abort."""
    dist.destroy_process_group()
    os._exit(0)
