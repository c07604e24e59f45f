// Sums of products of numbered unknowns, with integer coefficients.

#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace tilewright {

class Polynomial {
public:
  /// The unknowns in one product, sorted.
  using Factors = std::vector<unsigned>;

  Polynomial() = default;
  explicit Polynomial(int64_t constant) { add({}, constant); }
  static Polynomial unknown(unsigned number);

  /// Each product with its coefficient, which is never zero.
  const std::map<Factors, int64_t> &terms() const { return coefficients; }
  bool isZero() const { return coefficients.empty(); }
  std::optional<int64_t> asConstant() const;
  bool hasNegativeTerm() const;
  /// The terms all of whose unknowns pass the test.
  Polynomial termsOver(llvm::function_ref<bool(unsigned)> passes) const;

  Polynomial operator+(const Polynomial &other) const;
  Polynomial operator*(const Polynomial &other) const;
  Polynomial operator*(int64_t factor) const { return *this * Polynomial(factor); }
  Polynomial operator-(const Polynomial &other) const { return *this + other * -1; }
  bool operator==(const Polynomial &) const = default;

private:
  void add(const Factors &factors, uint64_t coefficient);

  std::map<Factors, int64_t> coefficients;
};

} // namespace tilewright
