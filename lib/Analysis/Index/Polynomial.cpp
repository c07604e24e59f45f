#include "tilewright/Analysis/Index/Polynomial.h"

#include "llvm/ADT/STLExtras.h"

namespace tilewright {

Polynomial Polynomial::unknown(unsigned number) {
  Polynomial result;
  result.add({number}, 1);
  return result;
}

void Polynomial::add(const Factors &factors, uint64_t coefficient) {
  auto sum = static_cast<int64_t>(coefficient + coefficients[factors]);
  if (sum)
    coefficients[factors] = sum;
  else
    coefficients.erase(factors);
}

std::optional<int64_t> Polynomial::asConstant() const {
  if (isZero())
    return 0;
  if (coefficients.size() == 1 && coefficients.begin()->first.empty())
    return coefficients.begin()->second;
  return std::nullopt;
}

bool Polynomial::hasNegativeTerm() const {
  return llvm::any_of(coefficients, [](const auto &term) { return term.second < 0; });
}

Polynomial Polynomial::termsOver(llvm::function_ref<bool(unsigned)> passes) const {
  Polynomial result;
  for (const auto &[factors, coefficient] : coefficients)
    if (llvm::all_of(factors, passes))
      result.add(factors, coefficient);
  return result;
}

Polynomial Polynomial::operator+(const Polynomial &other) const {
  Polynomial result = *this;
  for (const auto &[factors, coefficient] : other.coefficients)
    result.add(factors, coefficient);
  return result;
}

Polynomial Polynomial::operator*(const Polynomial &other) const {
  Polynomial result;
  for (const auto &[left, a] : coefficients) {
    for (const auto &[right, b] : other.coefficients) {
      Factors factors;
      std::ranges::merge(left, right, std::back_inserter(factors));
      result.add(factors, static_cast<uint64_t>(a) * b);
    }
  }
  return result;
}

} // namespace tilewright
