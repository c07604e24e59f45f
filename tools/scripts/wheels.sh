# Makes manylinux wheels: the usual compiler and MLIR, on conda-forge's glibc 2.28 and libstdc++.
# shellcheck shell=bash

readonly WHEELS=$PWD/build/wheels
readonly WHEEL_TOOLS=$WHEELS/tools
readonly WHEEL_TRIPLE=x86_64-conda-linux-gnu
readonly WHEEL_SYSROOT=$WHEEL_TOOLS/$WHEEL_TRIPLE/sysroot
readonly WHEEL_PLATFORM=manylinux_2_28_x86_64
readonly WHEEL_PYTHONS=(3.8 3.9 3.10 3.11 3.12 3.13 3.14)
readonly WHEEL_LIMIT=$((25 << 20))

# compile_wheel PYTHON DIRECTORY
compile_wheel() {
  local flags="--target=$WHEEL_TRIPLE --sysroot=$WHEEL_SYSROOT --gcc-toolchain=$WHEEL_TOOLS"
  # All Pythons share one build directory, so each after the first compiles only the bindings.
  # Python 3.8's headers include crypt.h, which is a package apart from the sysroot.
  CFLAGS=$flags CXXFLAGS=$flags CPLUS_INCLUDE_PATH=$WHEEL_TOOLS/include \
    CMAKE_PREFIX_PATH=$WHEEL_TOOLS CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
    "$1" -m pip wheel --no-deps --wheel-dir "$2" --config-settings=build-dir="$WHEELS/cmake" .
}

# add_bytecode PYTHON DIRECTORY
# Some installers write none. In a read-only image every import would then compile the package
# again, which takes six times as long as loading it.
add_bytecode() {
  "$WHEEL_TOOLS/bin/wheel" unpack --dest "$2/tree" "$2"/*.whl
  "$1" -m compileall -q --invalidation-mode checked-hash "$2/tree"
  "$WHEEL_TOOLS/bin/wheel" pack --dest-dir "$2" "$2"/tree/*
}

# try_wheel PYTHON FILE
# auditwheel reads only the versions of symbols, and so misses one that glibc 2.28 lacks altogether.
try_wheel() {
  (($(stat -c %s "$2") <= WHEEL_LIMIT)) || fail "$2 is larger than $((WHEEL_LIMIT >> 20)) MiB."
  "$1" -m pip install -q --force-reinstall --no-deps "$2"
  TILEWRIGHT_CACHE_DIR=${2%/*}/cache "$WHEEL_SYSROOT/lib64/ld-linux-x86-64.so.2" \
    --library-path "$WHEEL_SYSROOT/lib64" "$1" -I tools/try_wheel.py 2.28
}

# wheel [PYTHON-VERSION ...]
wheel() {
  (($#)) || set -- "${WHEEL_PYTHONS[@]}"
  require micromamba
  install_toolchain
  conda_environment "$WHEEL_TOOLS" sysroot_linux-64=2.28 libgcc-devel_linux-64=14 \
    libstdcxx-devel_linux-64=14 libxcrypt zlib zstd-static auditwheel patchelf wheel
  local version python staging=$WHEELS/staging
  for version; do
    step "The wheel for Python $version"
    conda_environment "$WHEELS/python$version" "python=$version" pip numpy
    python=$WHEELS/python$version/bin/python
    rm -rf "$staging"
    compile_wheel "$python" "$staging"
    add_bytecode "$python" "$staging"
    PATH=$WHEEL_TOOLS/bin:$PATH auditwheel repair --plat $WHEEL_PLATFORM --only-plat \
      --wheel-dir "$staging/tagged" "$staging"/*.whl
    try_wheel "$python" "$staging"/tagged/*.whl
    mkdir -p dist
    mv "$staging"/tagged/*.whl dist
  done
  ls -l dist/*.whl
}
