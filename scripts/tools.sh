# shellcheck shell=bash
# Installs the build tools that are missing, and defines `cargo_release`. The other scripts source
# this file from the project's root.

has() { command -v "$1" >/dev/null; }

as_root() {
  if [ "$(id -u)" -eq 0 ]; then
    "$@"
  elif has sudo; then
    sudo "$@"
  else
    echo "There is no sudo. Run this as root, then start again: $*" >&2
    return 1
  fi
}

# Takes the packages' names for apt, dnf, pacman and Homebrew, as one argument each.
# shellcheck disable=SC2086 # Each argument is a list of words.
install_packages() {
  if has apt-get; then
    as_root apt-get update -qq || echo "Some package lists could not be updated." >&2
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $1
  elif has dnf; then
    as_root dnf install -y $2
  elif has pacman; then
    as_root pacman -S --needed --noconfirm $3
  elif has brew; then
    brew install $4
  else
    echo "No known package manager was found. Install these, then start again: $1" >&2
    return 1
  fi
}

# bindgen needs the library, and the C headers that come with it. Apple's compiler brings both.
has_libclang() {
  [ -n "${LIBCLANG_PATH:-}" ] || [ "$(uname)" = Darwin ] && return
  local prefix
  for prefix in /usr/lib/llvm-*/lib /usr/lib /usr/lib64 /usr/local/lib; do
    if compgen -G "$prefix/libclang[.-][s0-9]*" >/dev/null &&
      { compgen -G "$prefix/clang/*/include/stddef.h" || compgen -G "${prefix%64}/clang/*/include/stddef.h"; } >/dev/null; then
      return
    fi
  done
  return 1
}

has_recent_rust() {
  local needed found
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
  found=$(cargo --version 2>/dev/null | cut -d ' ' -f 2)
  [ -n "$found" ] && [ "$(printf '%s\n' "$needed" "$found" | sort -V | head -n 1)" = "$needed" ]
}

install_rust() {
  if has rustup; then
    rustup toolchain install stable --profile minimal --component clippy,rustfmt
  else
    has curl || install_packages "curl ca-certificates" curl curl curl
    curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal --component clippy,rustfmt
  fi
  export RUSTUP_TOOLCHAIN=stable
}

if [ "$(uname)" = Darwin ] && ! xcode-select -p >/dev/null 2>&1; then
  xcode-select --install
  echo "Start again when Apple's command line tools are installed." >&2
  exit 1
fi

if ! { has cmake && has make && has c++ && has_libclang; }; then
  echo "Installing cmake, a C++ compiler and libclang, which the HiGHS solver needs." >&2
  install_packages "cmake make g++ libclang-dev" "cmake make gcc-c++ clang-devel" "cmake make gcc clang" cmake
fi

has_recent_rust || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
has_recent_rust || install_rust

features=
has nvcc || PATH=$PATH:/usr/local/cuda/bin
if has nvcc && nvidia-smi --list-gpus >/dev/null 2>&1; then
  features=cuda
fi

# Every build uses one profile and one set of features, so that HiGHS is compiled once.
cargo_release() {
  cargo "$1" --release --locked --features "$features" "${@:2}"
}
