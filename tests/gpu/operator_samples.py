"""`operator_samples.py SHARE SHARES` runs a few of PyTorch's own samples of each operator in its share."""

import importlib.util
import itertools
import sys
import types
import unittest
import warnings

import torch

SAMPLES = 3


def operators():
    if importlib.util.find_spec("expecttest") is None:  # PyTorch's tests only derive a class from it
        sys.modules["expecttest"] = stand_in = types.ModuleType("expecttest")
        stand_in.TestCase, stand_in.ACCEPT = unittest.TestCase, False
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


def free_many_addresses():
    """All addresses that share one high half end, so padding beside a scalar may look like one of them."""
    large = torch.empty(8200 << 20, dtype=torch.uint8, device="cuda")
    for start in range(0, len(large), 1 << 30):
        large[start : start + 64].zero_()
    del large
    torch.cuda.empty_cache()


def run_samples(operator):
    supported = operator.supported_dtypes("cuda")
    dtype = torch.float32 if torch.float32 in supported else min(supported, key=str)
    backward = operator.supports_autograd and dtype in operator.supported_backward_dtypes("cuda")
    for sample in itertools.islice(operator.sample_inputs("cuda", dtype, requires_grad=backward), SAMPLES):
        result = operator(sample.input, *sample.args, **sample.kwargs)
        first = result[0] if isinstance(result, (tuple, list)) and result else result
        if torch.is_tensor(first) and first.requires_grad and first.layout == torch.strided:
            first.backward(torch.ones_like(first))


if __name__ == "__main__":
    share, shares = map(int, sys.argv[1:])
    del sys.argv[1:]  # PyTorch's test modules read them
    chosen, failed = operators()[share::shares], 0
    warnings.simplefilter("ignore")
    free_many_addresses()
    for operator in chosen:
        try:
            run_samples(operator)
        except Exception as error:  # a few need a library or a setting that is not there
            failed += 1
            print(f"{operator.name}: {error!r:.200}", file=sys.stderr)
        torch.cuda.synchronize()
    print(f"operators={len(chosen)}\nfailed={failed}")
