"""Every back end gives what numba gives on the same seed. A spec in the gallery is covered by being there."""

import cuda_host
import numpy as np
import pytest
from kernel_samples import SAMPLES
from launches import GALLERY, recorded, sample, spec_kernels

pytestmark = pytest.mark.torch
UNWRITTEN = -(2.0**100)
TOLERANCES = {"float64": 1e-11, "float32": 3e-5}


@pytest.fixture(params=["cpu", "cuda on the host", pytest.param("cuda", marks=pytest.mark.gpu)])
def open_device(request, monkeypatch):
    """Opens a generated `kernels.py` on one of torch's devices, where new memory holds `UNWRITTEN`."""
    from ctlc.backends.torch.runtime.torch_ops import Ops

    monkeypatch.setattr(Ops, "empty", lambda xp, shape, empty=Ops.empty: empty(xp, shape).fill_(UNWRITTEN))
    if request.param == "cuda on the host":
        return lambda module: cuda_host.host_device(module, monkeypatch)
    return lambda module: module.open_device(request.param)


def assert_agree(found, expected, tolerance, elementwise=False):
    assert found.keys() == expected.keys()
    for name, values in found.items():
        assert values.shape == expected[name].shape, name
        written = values != UNWRITTEN
        # An output may be a sum that cancels to nothing but its rounding, and the specs' terms are of order 1.
        size = 0 if elementwise else np.abs(expected[name][written & np.isfinite(expected[name])]).max(initial=1e-6)
        np.testing.assert_allclose(values[written], expected[name][written], tolerance, tolerance * size, err_msg=name)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("name", SAMPLES)
def test_kernel_programs(name, precision, open_device):
    (reference, launch), (module, _) = sample(name, "numba"), sample(name, "torch")
    found = launch.on(open_device(module), precision)
    assert not any((values == UNWRITTEN).any() for values in found.values())
    expected = launch.on(reference.open_device(None), precision if name == "functions" else "float64")
    assert_agree(found, expected, TOLERANCES[precision], elementwise=name == "functions")


@pytest.mark.parametrize("spec", GALLERY, ids=lambda spec: spec.stem)
def test_gallery(spec, open_device):
    for algorithm, module in spec_kernels(spec, "torch").items():
        reference, device = spec_kernels(spec, "numba")[algorithm].open_device(None), open_device(module)
        for launch in recorded(spec, algorithm):
            found = launch.on(device)
            assert any((values != UNWRITTEN).any() for values in found.values())
            # Cut down to a few actions, a cloud collapses, and its entropy is a difference of huge terms.
            assert_agree(found, launch.on(reference), 1e-6 if algorithm == "relaxed" else 1e-8)
