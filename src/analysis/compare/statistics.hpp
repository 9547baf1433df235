// The few statistics that comparisons rest on.
#pragma once

#include <cstddef>
#include <vector>

namespace kerntap::analysis {

// These three need at least one value.
double median(std::vector<double> values);
double quantile(std::vector<double> values, double fraction);
// The standard deviation that normal noise would have with the same median deviation. Outliers do not move
// it.
double robust_deviation(std::vector<double> values);

// How many standard errors noise exceeds, in one direction, only with that chance.
double errors_for(double chance);
// The same where the standard error was itself estimated, with these degrees of freedom.
double errors_for(double chance, std::size_t freedom);

}  // namespace kerntap::analysis
