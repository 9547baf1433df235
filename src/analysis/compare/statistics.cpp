#include "analysis/compare/statistics.hpp"

#include <algorithm>
#include <boost/math/distributions/normal.hpp>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace kerntap::analysis {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(fraction * static_cast<double>(values.size() - 1))];
}

double robust_deviation(std::vector<double> values) {
  constexpr double kDeviationPerMad = 1.4826;
  const double middle = median(values);
  for (double& value : values) value = std::abs(value - middle);
  return kDeviationPerMad * median(std::move(values));
}

double errors_for(double chance) { return -boost::math::quantile(boost::math::normal(), chance); }

double errors_for(double chance, std::size_t freedom) {
  return -boost::math::quantile(boost::math::students_t(static_cast<double>(freedom)), chance);
}

}  // namespace kerntap::analysis
