// The terminal's tables of modules, arithmetic and memory. Each is empty if the traces lack what it needs.
#pragma once

#include <string>

#include "analysis/render/terminal.hpp"
#include "analysis/summary/summary.hpp"

namespace kerntap::analysis {

std::string text_modules(const Summary& summary, std::size_t rows, const Terminal& terminal);
std::string text_arithmetic(const Summary& summary, std::size_t rows, const Terminal& terminal);
std::string text_memory(const Summary& summary, std::size_t rows, const Terminal& terminal);

}  // namespace kerntap::analysis
