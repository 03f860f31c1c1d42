"""An aarch64 Python under QEMU, in the tests' cache. It needs Debian 12 on x86-64, and no root.

python -m tests.support.emulator             sets it up
python -m tests.support.emulator ARGUMENTS   runs it with those arguments
"""

import getpass
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support.outside import CACHE, unavailable

CHECKOUT = Path(__file__).parents[2]
HOME = CACHE / "arm"
CONVERTERS = HOME / "converters"
_QEMU = HOME / "qemu-aarch64-static"
_SYSROOT = HOME / "sysroot"
_PACKAGES = HOME / "packages"
_INSTALLED = HOME / "installed.txt"

# Debian withdraws a build when it patches it, so only the upstream version can be pinned.
_QEMU_DEB = "qemu-user-static=1:7.2*"
_SYSROOT_DEBS = [
    *("python3.11-minimal", "libpython3.11-minimal", "libpython3.11-stdlib", "libc6=2.36*"),
    *("libbz2-1.0", "libexpat1", "libffi8", "libgcc-s1", "libgomp1", "liblzma5", "libsqlite3-0"),
    *("libssl3", "libstdc++6", "libuuid1", "zlib1g"),
]
# Without their dependencies, which serve only training, vision helpers and usage reports.
_RUNTIME_WHEELS = ["MNN", "ncnn", "onnxruntime"]
_CONVERTER_WHEELS = ["MNN", "pnnx"]
_FOR_AARCH64 = [
    "--python-version=3.11",
    *(f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_26", "_2_27", "_2_28")),
]
_CORTEX_A76 = """\
processor : {}
Features : fp asimd fphp asimdhp asimddp
CPU implementer : 0x41
CPU architecture: 8
CPU variant : 0x4
CPU part : 0xd0b
CPU revision : 1

"""


def require():
    if not _INSTALLED.exists():
        unavailable("needs the ARM runtimes, which `make test-arm` sets up")


def python(*arguments, **options):
    """Run the emulated Python on a Cortex-A76, which has fp16 arithmetic."""
    environment = {
        **os.environ,
        "PYTHONHOME": str(_SYSROOT / "usr"),
        "PYTHONPATH": f"{CHECKOUT / 'deploy/namespace'}:{_PACKAGES}",
        "NUMBA_CACHE_DIR": str(HOME / "numba"),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "ORT_DISABLE_TELEMETRY": "1",
    }
    emulated = [_QEMU, "-cpu", "cortex-a76", "-L", _SYSROOT, _SYSROOT / "usr/bin/python3.11"]
    return subprocess.run([*emulated, *arguments], env=environment, **options)


def set_up():
    if _up_to_date():
        return
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as every_emulator:
        _unpack_debs("amd64", [_QEMU_DEB], every_emulator)
        shutil.copy(Path(every_emulator, "usr/bin", _QEMU.name), _QEMU)
    _unpack_debs("arm64", _SYSROOT_DEBS, _SYSROOT)
    # QEMU prefers the sysroot's files. ONNX Runtime crashes on the cpuinfo of an x86 host.
    (_SYSROOT / "proc").mkdir(exist_ok=True)
    (_SYSROOT / "proc/cpuinfo").write_text("".join(map(_CORTEX_A76.format, range(os.cpu_count()))))
    _install_wheels(_PACKAGES, *_FOR_AARCH64, *_test_requirements())
    _install_wheels(_PACKAGES, *_FOR_AARCH64, "--no-deps", *_RUNTIME_WHEELS)
    _install_wheels(_PACKAGES, "--no-deps", "--editable", CHECKOUT)  # for our version number
    _install_wheels(CONVERTERS, "--no-deps", *_CONVERTER_WHEELS)
    _INSTALLED.write_text(_wanted())


def _test_requirements():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    return [*project["dependencies"], "hypothesis", "pytest"]


def _wanted():
    named = [_QEMU_DEB, *_SYSROOT_DEBS, *_RUNTIME_WHEELS, *_CONVERTER_WHEELS, *_test_requirements()]
    return "\n".join([*named, (CHECKOUT / "constraints.txt").read_text()])


def _up_to_date():
    return _INSTALLED.exists() and _INSTALLED.read_text() == _wanted()


def _unpack_debs(architecture, packages, folder):
    """With lists of its own, so that the machine's apt and dpkg stay as they were."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        settings = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": getpass.getuser(),
            "Dir::Cache": scratch,
            "Dir::State": scratch,
            "Dir::State::status": os.devnull,
        }
        apt = ["apt-get", "-qq", *(f"--option={key}={value}" for key, value in settings.items())]
        subprocess.run([*apt, "update"])  # a source that we do not need may be down
        subprocess.run([*apt, "download", *packages], cwd=scratch, check=True)
        for archive in Path(scratch).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, folder], check=True)


def _install_wheels(folder, *arguments):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
    pinned = ["--constraint", CHECKOUT / "constraints.txt"]
    subprocess.run([*pip, *pinned, "--target", folder, *arguments], check=True)


if __name__ == "__main__":
    set_up()
    if sys.argv[1:]:
        sys.exit(python(*sys.argv[1:]).returncode)
