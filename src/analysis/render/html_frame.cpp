// Puts a page together from its frame, style, scripts and data.
#include "analysis/render/html_parts.hpp"
#include "page_text.hpp"

namespace kerntap::analysis {

std::string page_with(std::string_view json) {
  std::string page;
  std::string_view rest = kPageFrame;
  const auto copy_up_to = [&](std::string_view slot) {
    const std::size_t place = rest.find(slot);
    page += rest.substr(0, place);
    rest.remove_prefix(place + slot.size());
  };
  copy_up_to("PAGE_STYLE");
  page += kPageStyle;
  copy_up_to("PAGE_DATA");
  // With no '<' in it, no name can end the script element. The page shows names only as text.
  for (const char byte : json) {
    if (byte == '<') {
      page += "\\u003c";
    } else {
      page += byte;
    }
  }
  copy_up_to("PAGE_SCRIPTS");
  for (const std::string_view script : kPageScripts) page += script;
  return page += rest;
}

}  // namespace kerntap::analysis
