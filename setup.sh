#!/usr/bin/env bash
# Installs what TensorKiln needs on Debian or Ubuntu. It is safe to run again.
set -euo pipefail
cd "$(dirname "$0")"

usage() {
  cat <<'TEXT'
Usage: ./setup.sh [--lint] [--dry-run]

Installs the build tools with apt, and the test tools into .venv with pip. Where there is no CUDA toolkit, it adds
NVIDIA's run-time compiler, NVRTC, to .venv. It never installs or changes a GPU driver.

  --lint     Also install the formatters, linters and other tools that .ci/run uses.
  --dry-run  Say what would be installed, and change nothing.
TEXT
}

stop() {
  echo "setup.sh: $*" >&2
  exit 1
}

system_packages=(build-essential cmake ninja-build libjpeg-dev libpng-dev libcmocka-dev python3-dev python3-venv)
python_groups=(test)
dry_run=false
for argument; do
  case $argument in
  --lint)
    system_packages+=(clang-format clang-tidy git ccache pkg-config groff-base zsh fish)
    system_packages+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
    system_packages+=(clang libclang-rt-dev llvm) # libFuzzer, and the symbolizer for its reports
    python_groups+=(lint)
    ;;
  --dry-run) dry_run=true ;;
  -h | --help)
    usage
    exit
    ;;
  *)
    usage >&2
    exit 2
    ;;
  esac
done

# Prints a command, and runs it unless this is a dry run.
run() {
  echo "  + $*"
  $dry_run || "$@"
}

is_installed() { [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null)" = installed ]; }

install_system_packages() {
  command -v apt-get >/dev/null ||
    stop "this script needs apt. Install your system's equivalents of: ${system_packages[*]}. Then run make."
  local missing=() as_root=() package
  for package in "${system_packages[@]}"; do is_installed "$package" || missing+=("$package"); done
  if [ ${#missing[@]} -eq 0 ]; then
    echo "System packages: all are installed."
    return
  fi
  echo "System packages to install: ${missing[*]}"
  if [ "$(id -u)" -ne 0 ]; then
    command -v sudo >/dev/null || stop "sudo is missing. As root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  # One broken source of packages should not stop the installation from the others.
  run "${as_root[@]}" apt-get update -qq || echo "Some package lists could not be updated; going on."
  run "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

pip_install() { run .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }

install_python_packages() {
  echo "Python packages for .venv: the groups of pyproject.toml called ${python_groups[*]}"
  # The system's interpreter is the one whose headers and venv module were installed above.
  [ -x .venv/bin/python ] || run /usr/bin/python3 -m venv .venv
  $dry_run || .venv/bin/python -m pip --version >/dev/null 2>&1 || run .venv/bin/python -m ensurepip
  pip_install 'pip>=25.1'
  pip_install "${python_groups[@]/#/--group=}"
}

has_nvrtc() {
  compgen -G '/usr/local/cuda/lib64/libnvrtc.so.1[23]' >/dev/null ||
    /sbin/ldconfig -p | grep 'libnvrtc\.so\.1[23] ' >/dev/null
}

# Code from NVRTC 13 needs driver 580. The library itself needs 545, for dependent launch in graphs.
install_nvrtc() {
  local driver wheel='nvidia-cuda-nvrtc==13.0.*'
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null) || driver=
  driver=${driver%%[!0-9]*}
  if [ -z "$driver" ]; then
    echo "GPU: none answers, so engines will run on the CPU."
  elif [ "$driver" -lt 545 ]; then
    echo "GPU: driver $driver is too old. Install 545 or newer; until then, use --target=cpu."
  else
    echo "GPU: driver $driver."
  fi
  if has_nvrtc; then
    echo "NVRTC, which compiles the GPU kernels: the system has it."
  else
    echo "NVRTC, which compiles the GPU kernels: NVIDIA's wheel goes into .venv, under NVIDIA's licence."
    [ "${driver:-580}" -ge 580 ] || wheel=nvidia-cuda-nvrtc-cu12
    pip_install "$wheel"
  fi
}

install_system_packages
install_python_packages
install_nvrtc
$dry_run || echo "Ready. Next: make demo"
