#include "collect/clock.hpp"

#include "catch.hpp"

TEST_CASE("only the processor's own counter counts as a clock source", "[clock]") {
  using kerntap::collect::lists_counter;
  CHECK(lists_counter("kvm-clock tsc acpi_pm \n"));
  CHECK(lists_counter("arch_sys_counter\n"));
  CHECK_FALSE(lists_counter("hyperv_clocksource_tsc_page hyperv_clocksource_msr acpi_pm \n"));
}
