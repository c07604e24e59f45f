# Installs what the build needs from outside Python, or says what is missing.
# shellcheck shell=bash

readonly BUILD_PACKAGES=(ccache clang-22 cmake g++ git libgtest-dev libmlir-22-dev libzstd-dev lld-22
  llvm-22-dev llvm-22-tools mlir-22-tools ninja-build python3-dev python3-venv zlib1g-dev)

# require PROGRAM ...
require() {
  local program missing=()
  for program; do
    command -v "$program" >/dev/null || missing+=("$program")
  done
  ((${#missing[@]} == 0)) || fail "Install ${missing[*]} first: see docs/internals/building.md."
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# os_release FIELD
os_release() { sed -n "s/^$1=//p" /etc/os-release | tr -d '"'; }

apt_install() {
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "$@" >/dev/null
}

# For a release whose own archive has no LLVM 22, as Ubuntu 22.04's and 24.04's have not.
add_llvm_repository() {
  local release key=/usr/share/keyrings/llvm.asc list=/etc/apt/sources.list.d/llvm-22.list
  release=$(os_release VERSION_CODENAME)
  step "Adding LLVM's own packages, in $list"
  apt_install ca-certificates curl
  # A source that does not exist would break every later `apt-get update`.
  curl -fsSL -o /dev/null "https://apt.llvm.org/$release/dists/llvm-toolchain-$release-22/Release" ||
    ask_for_mlir
  as_root curl -fsSL -o $key https://apt.llvm.org/llvm-snapshot.gpg.key
  as_root tee $list <<<"deb [signed-by=$key] https://apt.llvm.org/$release/ llvm-toolchain-$release-22 main"
  as_root apt-get update -qq
}

ask_for_mlir() {
  fail "tools/dev cannot install MLIR 22 on $(os_release PRETTY_NAME). Install it, and name its prefix:

  micromamba create -p ~/mlir-22 -c conda-forge mlir=22 clangxx=22 lld=22 sysroot_linux-64=2.28 \\
    cmake ninja gtest zlib zstd-static
  export MLIR_ROOT=~/mlir-22

docs/internals/building.md says what an MLIR from elsewhere needs."
}

# install_packages PACKAGE ...
# Whoever names an MLIR also supplies the other tools.
install_packages() {
  [[ -z ${MLIR_ROOT:-} ]] || return 0
  [[ $(os_release ID) =~ ^(debian|ubuntu)$ ]] || ask_for_mlir
  local package missing=()
  for package; do
    if [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) != installed ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  as_root apt-get update -qq
  [[ -n $(apt-cache madison libmlir-22-dev) ]] || add_llvm_repository
  apt_install "${missing[@]}"
}

install_toolchain() {
  if [[ -n ${MLIR_ROOT:-} ]]; then
    compgen -G "$MLIR_ROOT/lib*/cmake/mlir/MLIRConfig.cmake" >/dev/null ||
      fail "MLIR_ROOT is $MLIR_ROOT, which has no lib/cmake/mlir/MLIRConfig.cmake."
    PATH=$MLIR_ROOT/bin:$PATH
  fi
  install_packages "${BUILD_PACKAGES[@]}"
  # Ubuntu 22.04's default is GCC 11, whose C++ library is older than any that we test with.
  [[ $(os_release VERSION_CODENAME) != jammy ]] || install_packages g++-12
  require cmake ninja
}

# conda_environment DIRECTORY PACKAGE ...
conda_environment() {
  local directory=$1 stamp=$1/packages
  shift
  [[ -f $stamp && $(<"$stamp") == "$*" ]] && return
  rm -rf "$directory"
  # Its --quiet would hide errors too.
  micromamba create -y --log-level error -p "$directory" -c conda-forge --override-channels "$@" \
    >/dev/null
  echo "$*" >"$stamp"
}
