// What one decoded instruction does to a warp.

#pragma once

#include "Machine/Lanes.h"

#include <memory>
#include <utility>

namespace tilewright::sim {

class Warp;

#ifdef __x86_64__
#define TILEWRIGHT_WIDE_VECTORS [[gnu::target("avx2,fma")]]
inline bool hasWideVectors() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
#else
#define TILEWRIGHT_WIDE_VECTORS
inline bool hasWideVectors() { return false; }
#endif

template <class F>
TILEWRIGHT_WIDE_VECTORS void runWide(F body) {
  body();
}

/// Runs a body that is always inlined, compiled for the widest vectors that the host has.
template <class F>
void runVectorized(F body) {
  if (hasWideVectors())
    runWide(body);
  else
    body();
}

/// A closure over an instruction's operands. Unlike `std::function`, it can be compiled a second
/// time for the host's wider vectors.
class Operation {
public:
  template <class F>
  static Operation of(F body) {
    return {std::move(body), call<F>};
  }

  /// For a body that is one loop over lanes, and that is inlined.
  template <class F>
  static Operation vectorized(F body) {
    return {std::move(body), hasWideVectors() ? callWide<F> : call<F>};
  }

  void operator()(Warp &warp, Mask mask) const { invoke(state.get(), warp, mask); }

private:
  using Invoke = void (*)(const void *, Warp &, Mask);

  template <class F>
  Operation(F body, Invoke invoke) : invoke(invoke), state(new F(std::move(body)), destroy<F>) {}

  template <class F>
  static void destroy(void *body) {
    delete static_cast<F *>(body);
  }

  template <class F>
  static void call(const void *body, Warp &warp, Mask mask) {
    (*static_cast<const F *>(body))(warp, mask);
  }

  template <class F>
  TILEWRIGHT_WIDE_VECTORS static void callWide(const void *body, Warp &warp, Mask mask) {
    (*static_cast<const F *>(body))(warp, mask);
  }

  Invoke invoke;
  std::unique_ptr<void, void (*)(void *)> state;
};

} // namespace tilewright::sim
