# Keeps .venv up to date with the dependency groups of pyproject.toml.
# shellcheck shell=bash

readonly VENV=$PWD/.venv
# Inductor leans on other parts of Triton in each release, so the tests name theirs.
readonly TORCH_RELEASE=2.13.0

python_version() { "$1" -c 'import sys; print(*sys.version_info[:2], sep=".")'; }

create_venv() {
  local version=3.12 pin="==$TORCH_RELEASE"
  [[ -z ${PYTHON:-} ]] || version=$(python_version "$PYTHON")
  # The oldest Pythons take the last release that was made for them.
  [[ $version != 3.[89] ]] || pin=
  # PyPI's PyTorch brings gigabytes of CUDA libraries, which only a GPU can use.
  if command -v micromamba >/dev/null && [[ ! -e /dev/nvidiactl && ! -e /dev/dxg ]]; then
    conda_environment "$VENV" "python=$version" "pytorch-cpu$pin" numpy pip
  else
    "${PYTHON:-/usr/bin/python3}" -m venv "$VENV"
    "$VENV/bin/python" -m pip install -q "torch$pin"
  fi
}

install_python() {
  local stamp=$VENV/dependencies python=$VENV/bin/python wanted
  if [[ -x $python && -n ${PYTHON:-} && $(python_version "$PYTHON") != $(python_version "$python") ]]; then
    fail ".venv holds Python $(python_version "$python"). To use $PYTHON, remove .venv and build/."
  fi
  wanted=$(sed -n '/^\[dependency-groups\]/,/^$/p' pyproject.toml)
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  step "Setting up .venv"
  [[ -x $python ]] || create_venv
  # Only a recent pip reads the groups itself.
  "$python" -m pip install -q dependency-groups
  "$python" -m pip install -q -r <("$python" -m dependency_groups dev) torch
  "$python" -m pip install -q -r <("$python" -m dependency_groups kernels) --no-deps
  printf '%s\n' "$wanted" >"$stamp"
}
