import jax
import jax.numpy as jnp
import pytest

from tests.support import ROOT, settings
from tlm_jax import TlmError
from tlm_jax.network import attention
from tlm_jax.network.runtime import mesh
from tlm_jax.study.readiness import checklist, kernels, machine, speed, trial


@pytest.fixture
def pair():
    return mesh.data_parallel(jax.devices()[:2])


def test_a_sound_kernel_is_off_by_its_rounding_alone(pair):
    found = kernels.check("plain", pair)
    assert 1e-3 < found["output_error"] < 1e-2 and 1e-3 < found["gradient_error"] < 1e-2


@pytest.mark.parametrize("fault", ["mask", "window", "gradient", "nan"])
def test_a_faulty_kernel_is_caught(pair, monkeypatch, fault):
    attend = attention.attend

    def faulty(q, k, v, segments, execution, window):
        if execution.dtype == "bfloat16":
            segments = jnp.ones_like(segments) if fault == "mask" else segments
            window = None if fault == "window" else window
            k = jax.lax.stop_gradient(k) if fault == "gradient" else k
            v = v * jnp.nan if fault == "nan" else v
        return attend(q, k, v, segments, execution, window=window)

    monkeypatch.setattr(attention, "attend", faulty)
    with pytest.raises(TlmError, match=r"0\.02 is allowed"):
        kernels.check("plain", pair)


def test_a_kernel_that_fails_at_one_length_is_caught(pair, monkeypatch):
    attend = attention.attend

    def faulty(q, k, v, segments, execution, window):
        is_hit = execution.dtype == "bfloat16" and q.shape[1] == 64
        return attend(q, k, v * jnp.nan if is_hit else v, segments, execution, window=window)

    monkeypatch.setattr(attention, "attend", faulty)
    with pytest.raises(TlmError, match=r"at 64 tokens .* off by nan"):
        kernels.check("plain", pair, (96, 64))


def test_every_recipes_lengths_are_checked():
    names = [path.stem for path in (ROOT / "configs").glob("[!p]*.py")]
    for name in (*names, "paper:imdb,large", "paper:sciie,small"):
        assert set(settings(name).lengths.values()) <= set(kernels.LENGTHS), name


def test_a_kernel_that_cannot_run_here_is_no_fault(pair):
    assert "not used here" in kernels.check("cudnn", pair)["detail"]


def test_an_accelerator_that_jax_misses_is_a_fault(pair, monkeypatch):
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr("glob.glob", lambda pattern: ["/dev/nvidia0"] * ("nvidia" in pattern))
    with pytest.raises(TlmError, match="has a GPU that JAX does not find"):
        machine.check_no_accelerator_is_idle(pair)


def test_a_failure_is_reported_and_the_other_checks_go_on(tmp_path, monkeypatch):
    def crash(folder):
        (tmp_path / folder).mkdir()
        raise RuntimeError("the driver is too old")

    measured = {"detail": "quick", "tokens_per_second": 9, "share_of_peak": 0.5}
    monkeypatch.setattr(kernels, "check", lambda *_: {"detail": "agrees"})
    monkeypatch.setattr(trial, "train", crash)
    monkeypatch.setattr(speed, "measure", lambda *_: measured)
    findings = checklist.run(str(tmp_path), lambda: None)
    assert not findings["ok"] and findings["tokens_per_second"] == 9
    assert findings["versions"]["jax"] == jax.__version__ and findings["mesh"]["data"] == 8
    text = checklist.as_text(findings)
    assert "NOT ready" in text and "RuntimeError: the driver is too old" in text
    assert "predict" not in findings["checks"] and not list(tmp_path.iterdir())


def test_a_failure_on_another_host_is_this_ones_too(monkeypatch):
    theirs = {"ok": False, "detail": "no disk", "seconds": 1}
    monkeypatch.setattr("tlm_jax.network.runtime.hosts.gather", lambda own: [own, theirs])
    diagnosis = {"checks": {}}
    assert not checklist._attempt_on_all(diagnosis, "predict", lambda: {"detail": "agrees"})
    assert diagnosis["checks"]["predict"] == theirs | {"detail": "On host 1: no disk"}
