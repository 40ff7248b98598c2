"""Each exports rules, and gives a function from observations to (rules fired, actions)."""

import ctypes
import runpy
import subprocess

import numpy as np
import onnx
import onnxruntime

import orcaid_jax as ox

STRICT_C = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Werror", "-O2"]


def in_c(rules, folder, *flags):
    ox.export(rules, folder / "policy.c")
    # With no library to link, any call to one would be an undefined symbol.
    link = ["-shared", "-fPIC", "-nostdlib", "-Wl,--no-undefined", "-fno-stack-protector"]
    subprocess.run(
        [*STRICT_C, *link, *flags, "policy.c", "-o", "policy.so"], cwd=folder, check=True
    )
    decide = ctypes.CDLL(str(folder / "policy.so")).orcaid_act
    decide.argtypes = [ctypes.c_void_p] * 2

    def run(obs):
        shape, kind = (1, np.intc) if rules.spec.discrete else (len(rules.spec.actions), np.float32)
        actions = np.zeros((len(obs), shape), kind)
        pairs = zip(np.float32(obs), actions, strict=True)
        fired = np.array([decide(x.ctypes.data, a.ctypes.data) for x, a in pairs])
        return fired, actions[:, 0] if rules.spec.discrete else actions

    return run


def in_python(rules, folder):
    ox.export(rules, folder / "policy.py")
    decide = runpy.run_path(str(folder / "policy.py"))["decide"]
    return lambda obs: map(np.array, zip(*map(decide, np.float32(obs).tolist()), strict=True))


def in_onnx(rules, folder):
    ox.export(rules, folder / "policy.onnx")
    onnx.checker.check_model(folder / "policy.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    return lambda obs: session.run(["rule", "action"], {"obs": np.float32(obs)})
