"""Installs each peer on first use, into an environment of its own."""

import os
import pathlib
import shutil
import subprocess
import sys
from collections.abc import Sequence

ROOT = pathlib.Path(__file__).parents[2]

_PACKAGES = {
    "torch": ["trl", "gguf", "torch", "transformers", "alfworld", f"--editable={ROOT}"],
    "tunix": ["google-tunix==0.1.7", "jax==0.10.2", "flax==0.12.8"],
}
# The source package of these bindings holds all of llama.cpp.
_LLAMA_CPP = "0.3.38"
_LEFT_OUT = ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_UI", "USE_PREBUILT_UI", "OPENSSL")


def python(tools: pathlib.Path, name: str) -> pathlib.Path:
    interpreter = tools / name / "bin/python"
    # Tunix needs an older safetensors than jaxplan's pin.
    pins = ["--constraint", ROOT / "constraints.txt"] if name == "torch" else []
    _once(
        tools / name / ".installed",
        [sys.executable, "-m", "venv", tools / name],
        [interpreter, "-m", "pip", "install", "--quiet", *pins, *_PACKAGES[name]],
    )
    return interpreter


def llama_cpp(tools: pathlib.Path, dtype: str) -> None:
    """Builds the server for this CPU's own instructions, and converts the model."""
    folder, name = tools / "llama.cpp", f"llama_cpp_python-{_LLAMA_CPP}"
    if not (shutil.which("cmake") or (folder / ".built").exists()):
        sys.exit(
            "llama.cpp is built here. Install CMake and a compiler, or leave it out of --only."
        )
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DGGML_NATIVE=ON"]
    options += [f"-DLLAMA_{part}=OFF" for part in _LEFT_OUT]
    _once(
        folder / ".built",
        [*download, "--no-binary", "llama-cpp-python", f"llama-cpp-python=={_LLAMA_CPP}"],
        ["tar", "-xf", folder / f"{name}.tar.gz", "-C", folder],
        ["cmake", "-S", folder / name / "vendor/llama.cpp", "-B", folder, *options],
        ["cmake", "--build", folder, "--target", "llama-server", "-j", os.cpu_count()],
    )
    convert = [python(tools, "torch"), "-m", "benchmarks.peers.sides.to_gguf"]
    kind = "BF16" if dtype == "bfloat16" else "F16"
    _once(tools / f".{dtype}.written", [*convert, tools / f"{dtype}.gguf", kind])


def _once(marker: pathlib.Path, *commands: Sequence[object]) -> None:
    if not marker.exists():
        for command in commands:
            print("$", *command, file=sys.stderr)
            subprocess.run(list(map(str, command)), cwd=ROOT, check=True, stdout=sys.stderr)
        marker.touch()
