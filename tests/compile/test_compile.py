import pytest

from tests.compile.cases import CASES, FUSED_STEPS, GPUS, LARGE
from tests.compile.faults import FAULTS
from tests.present import HAS_TRITON


def check(case, chip, report):
    assert "error" not in report, report["error"]
    for kernel in case.kernels:
        found = {implementation for implementation, name in report["calls"] if kernel in name}
        assert found, f"no kernel {kernel} among {report['calls']}"
        assert case.implementation is None or found == {"cuda" if kernel in FUSED_STEPS else case.implementation}
    if chip in GPUS:
        for _, name in report["calls"]:
            assert any(name in entry["name"] for entry in report["assembled"]), f"found no PTX for {name}"
        for entry in report["assembled"] if case.speed_matters else ():
            assert entry["arch"].startswith(tuple(GPUS) if case.every_card else chip)
            assert entry["spilled"] == 0, f"{entry['name']} spills {entry['spilled']} bytes"
            # An array that is indexed by a variable leaves the registers too, but is not counted as a spill.
            assert entry["stack"] == 0, f"{entry['name']} has {entry['stack']} bytes of stack"
            if "composite" in entry["name"]:
                assert case.barriers in (None, entry["barriers"]), f"{entry['name']} has {entry['barriers']} barriers"
        assert not report["control_flow"], f"it waits for the host: {report['control_flow']}"
        assert report["launches"] <= case.launches, f"too many launches: {report['launches']}"
        assert report["moved_bytes"] <= case.moved_gigabytes * 1e9, f"too many bytes moved: {report['moved_bytes']}"
    if case.one_pass:
        written = [types.count(case.one_pass) for types in report["fusions"] if case.one_pass in types]
        assert written == [1], "one kernel must update the parameter, and no other may write an array of its size"
    assert report["temporary_bytes"] < case.temporary_megabytes * 1e6, "too many temporaries"
    assert report["bytes"] <= case.gigabytes * 1e9
    if case.implementation is None:
        assert not report["warnings"], f"a default call warns: {report['warnings']}"


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        pytest.param(name, chip, marks=[pytest.mark.large] * ((name, chip) in LARGE))
        for name in CASES
        for chip in CASES[name].chips
    ],
)
def test_compiles(compile_for, name, chip):
    report = compile_for(name, chip)
    print({key: value for key, value in report.items() if key != "fusions"})
    check(CASES[name], chip, report)


@pytest.mark.parametrize(
    ("name", "chip", "message"),
    [
        ("misaligned-dma", "v5e", "divisible|multiple of|aligned"),
        *[("unsupported-primitive", "sm_80", "Unimplemented primitive"), ("spill", "sm_80", "planted.* spills")]
        * HAS_TRITON,
        ("no-kernel", "sm_80", "no kernel"),
        ("loop", "sm_80", "waits for the host"),
        ("counted-loop", "sm_80", "waits for the host"),
        ("launches", "sm_80", "too many launches: 2"),
        ("bytes", "sm_80", "too many bytes moved: 8388608"),
        ("temporaries", "sm_80", "too many temporaries"),
    ],
)
def test_a_planted_fault_is_caught(compile_for, name, chip, message):
    with pytest.raises(AssertionError, match=message):
        check(FAULTS[name], chip, compile_for(name, chip))
