#include "options/options.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <random>

#include "options/config_file.hpp"
#include "options/kineto_keys.hpp"
#include "options/parsing.hpp"
#include "options/table.hpp"
#include "support/error.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"

using namespace kerntap;
using namespace kerntap::options;

namespace {

using Words = std::vector<std::string>;

Options run(const Words& words) { return parse(Command::Run, words).options; }

Parsed configured(const std::string& text, Words words = {}, Command command = Command::Run) {
  const Scratch scratch;
  words.insert(words.begin(), {"--config", scratch.write("a.conf", text)});
  return parse(command, words);
}

}  // namespace

TEST_CASE("every option reads the same from a flag, a variable and a file", "[options]") {
  const Scratch scratch;
  for (const Option& option : table()) {
    if (option.name == "config") continue;
    CAPTURE(option.name);
    const std::string value =
        option.name == "cupti" ? scratch.write("cupti.so", "") : std::string(option.example);
    const Words needed = option.name.starts_with("dump-on-") ? Words{"--keep-last=1s"} : Words{};
    for (const Command command : {Command::Run, Command::Trigger}) {
      Words flags = needed;
      flags.push_back(option.is_switch() ? option.flag() + "=" + value : option.flag());
      if (!option.is_switch()) flags.push_back(value);
      if (!option.serves(command)) {
        CHECK_THROWS_WITH(parse(command, flags), ContainsSubstring("trigger"));
        continue;
      }
      const Parsed by_flag = parse(command, flags);
      CHECK(by_flag.options != parse(command, needed).options);
      CHECK(from_variables(by_flag.variables) == by_flag.options);
      CHECK(configured(option.key() + "=" + value, needed, command).options == by_flag.options);
      const ScopedVariable variable(option.variable(), value);
      CHECK(parse(command, needed).options == by_flag.options);
    }
  }
}

TEST_CASE("the program's arguments begin at the first word that is not ours", "[options]") {
  const auto operands = [](const Words& words) { return parse(Command::Run, words).operands; };
  CHECK(operands({}).empty());
  CHECK(operands({"--shapes", "true", "--gc", "-h"}) == Words{"true", "--gc", "-h"});
  CHECK(operands({"-q", "-o", "memory", "--step", "gc", "app", "--", ""}) == Words{"app", "--", ""});
  CHECK(operands({"-odir", "--steps=2", "--", "--odd", "--"}) == Words{"--odd", "--"});
  CHECK(parse(Command::Trigger, {"12", "--steps", "3"}).operands == Words{"12"});
  CHECK(parse(Command::Run, {"--nonsense", "-h"}).help);
  CHECK(!parse(Command::Run, {"app", "--help"}).help);
}

TEST_CASE("a flag beats a variable, which beats the file", "[options]") {
  const std::string file = "CYCLES=1\nSHAPES=yes\nDURATION=1s\n";
  CHECK(configured(file).options.settings.max_cycles == 1);
  const ScopedVariable cycles("KERNTAP_CYCLES", "2");
  CHECK(configured(file).options.settings.max_cycles == 2);
  const Parsed parsed = configured(file, {"--cycles=9", "--cycles=3", "--no-shapes", "--steps=4"});
  CHECK(parsed.options.settings.max_cycles == 3);
  CHECK(!parsed.options.settings.content.shapes);
  CHECK(parsed.options.settings.window == wire::Window{.steps = 4});
  REQUIRE(parsed.warnings.size() == 1);
  CHECK_THAT(parsed.warnings[0], ContainsSubstring("a.conf:3: DURATION=1s has no effect beside --steps=4"));
}

TEST_CASE("paths of code add up within one source", "[options]") {
  const ScopedVariable own("KERNTAP_OWN_CODE", "no/such:nor/this");
  CHECK(run({}).own_code == Words{"no/such", "nor/this"});
  const Options options = run({"--own-code=.", "--library-code=vendored", "--own-code=package"});
  CHECK(options.own_code == Words{std::filesystem::current_path(), "package"});
  CHECK(options.library_code == Words{"vendored"});
  CHECK(configured("PROFILE_WITH_FLOPS=true").options.settings.content.shapes);
  CHECK(!configured("PROFILE_WITH_MODULES=false").options.settings.content.modules);
}

TEST_CASE("the program inherits resolved values alone", "[options]") {
  const Scratch scratch;
  const ScopedVariable config("KERNTAP_CONFIG", scratch.write("a.conf", "OUTPUT=./out/"));
  const ScopedVariable duration("KERNTAP_DURATION", "1s");
  const ScopedVariable session("KERNTAP_SESSION", "anything");
  auto variables = parse(Command::Run, {"--steps=4"}).variables;
  std::ranges::sort(variables);
  CHECK(variables == std::vector<Variable>{{"KERNTAP_CONFIG", ""},
                                           {"KERNTAP_DURATION", ""},
                                           {"KERNTAP_OUTPUT", std::filesystem::current_path() / "out"},
                                           {"KERNTAP_STEPS", "4"}});
}

TEST_CASE("a trigger changes what it names and ignores launch variables", "[options]") {
  const Options base = run({"--shapes", "--gc", "--delay=1s", "--duration=1s"});
  const ScopedVariable capture("KERNTAP_CAPTURE", "trigger");
  const Options merged = from_variables(parse(Command::Trigger, {"--no-gc", "--steps=2"}).variables, base);
  CHECK(merged.settings.capture == wire::Capture::Auto);
  CHECK(merged.settings.content == wire::Content{.shapes = true});
  CHECK(merged.settings.window == wire::Window{.steps = 2});
}

TEST_CASE("a mistake is answered with its fix", "[options]") {
  const std::pair<Words, std::string> mistakes[] = {
      {{"--shape"}, "unknown option --shape. Did you mean --shapes?"},
      {{"--overload_names=1"}, "Did you mean --overload-names?"},
      {{"--overload"}, "Did you mean --overload-names?"},
      {{"-x"}, "unknown option -x. --help lists the options."},
      {{"-o"}, "-o needs a value, as in -o traces."},
      {{"-o", "--gc"}, "-o needs a value"},
      {{"-o", ""}, "expected a value"},
      {{"--duration", "2"}, "--duration 2: add a unit, as in 2s or 2ms."},
      {{"--duration", "-2s"}, "expected a time"},
      {{"--duration=1e30s"}, "too large"},
      {{"--sample", "1us"}, "from 100us to 60s, or off"},
      {{"--steps", "0"}, "from 1 to"},
      {{"--stacks", "pyhton"}, "expected all, native, python or none. Did you mean python?"},
      {{"--capture", "range"}, "name the range"},
      {{"--gc=maybe"}, "expected true or false"},
      {{"--schedule", "wait=1"}, "add active=N"},
      {{"--schedule", "activ=1"}, "Did you mean active?"},
      {{"--step", std::string(1024, 'x')}, "at most 1023 bytes"},
      {{"--start-at", "1700000000"}, "has passed"},
      {{"--cupti", "/no/such"}, "no such file"},
      {{"--config", "/"}, "cannot read the config file /"},
      {{"--config", "/dev/zero"}, "larger than"},
      {{"--duration=1s", "--steps=2"}, "--duration=1s conflicts with --steps=2"},
      {{"--capture=api", "--schedule=active=1"}, "conflicts"},
      {{"--keep-last=1s", "--delay=1s"}, "conflicts"},
      {{"--dump-on-stall=1s"}, "add --keep-last"},
  };
  for (const auto& [words, message] : mistakes) CHECK_THROWS_WITH(run(words), ContainsSubstring(message));
  const ScopedVariable typo("KERNTAP_OUTPTU", "x");
  CHECK_THROWS_WITH(run({}), "unknown variable KERNTAP_OUTPTU. Did you mean KERNTAP_OUTPUT?");
}

TEST_CASE("values are read as people write them", "[options]") {
  CHECK(read_time_ns("1.5s") == 1'500'000'000);
  CHECK(read_time_ns(" 500 MS") == 500'000'000);
  CHECK(read_time_ns("2m") == 120'000'000'000);
  CHECK(read_size("4 GiB") == 4ULL << 30);
  CHECK(read_size("2MB") == 2'000'000);
  CHECK(read_size("64k") == 65536);
  CHECK(read_factor("2.5x") == 2.5);
  CHECK(read_schedule("skip_first=1, Wait=2,warmup=3,active=4,repeat=5") == wire::Schedule{1, 2, 3, 4, 5});
  CHECK(std::string(run({"--capture=Range:a:B"}).settings.range_name.data()) == "a:B");
}

TEST_CASE("a wall-clock time is read in each of its forms", "[options]") {
  const ScopedVariable zone("TZ", "XXX-2");  // two hours ahead of UTC
  tzset();
  constexpr std::int64_t kNoon = 1'893'499'200'000;  // 2030-01-01T12:00:00Z
  for (const char* text : {"1893499200000", "2030-01-01T12:00:00Z", "2030-01-01 13:30+01:30",
                           "2030-01-01T14:00:00", "14:00:00", "14:00"}) {
    CHECK(read_wall_clock_ms(text, kNoon - 5'500) == kNoon);
  }
  CHECK(read_wall_clock_ms("2030-01-01T12:00:00.25Z", 0) == kNoon + 250);
  const std::int64_t midnight = kNoon + 10 * 3'600'000;
  CHECK(read_wall_clock_ms("00:00:05", midnight - 5'000) == midnight + 5'000);
  CHECK(read_wall_clock_ms("23:59:58", midnight + 1'000) == midnight - 2'000);
  for (const char* text :
       {"2030-02-30T12:00:00Z", "25:00:00", "noon", "14:00:00 pm", "9999-01-01T00:00:00Z"}) {
    CHECK_THROWS_AS(read_wall_clock_ms(text, kNoon), Error);
  }
}

TEST_CASE("a Kineto file reads the same however it was saved", "[options]") {
  const Options expected =
      run({"-o", "/tmp/job", "--duration=2s", "--shapes", "--stacks=none", "--trace-id=7"});
  for (const char* text : {
           "ACTIVITIES_LOG_FILE=/tmp/job.json\nACTIVITIES_DURATION_MSECS=5\nACTIVITIES_DURATION_SECS=2\n"
           "PROFILE_REPORT_INPUT_SHAPES=true\nPROFILE_WITH_STACK=false\nREQUEST_TRACE_ID=7\nPROFILE_START_"
           "TIME=0\n"
           "ACTIVITIES_ITERATIONS=0\nPROFILE_WITH_FLOPS=false\nPROFILE_START_ITERATION=-1\nPROFILE_START_"
           "ITERATION_ROUNDUP=-1",
           "\xEF\xBB\xBF activities_log_file = \"/tmp/job.pt.trace.json\"\r\n\r\n# note\r\n"
           "Activities_Duration_Msecs\t=\t2000 # ms\r\nshapes=Y\r\nKERNTAP_STACKS=None\r\ntrace-id=7\r\n",
       }) {
    const Parsed parsed = configured(text);
    CHECK(parsed.options == expected);
    CHECK(parsed.warnings.empty());
  }
}

TEST_CASE("a # inside a name begins no comment", "[options]") {
  const Options expected = run({"--step", "Optimizer.step#Adam.step"});
  for (const char* line :
       {"STEP=Optimizer.step#Adam.step", "kerntap_step = Optimizer.step#Adam.step\t# a=b",
        "STEP='Optimizer.step#Adam.step'# Adam's", "#STEP=a\nSTEP=Optimizer.step#Adam.step #"}) {
    CHECK(configured(line).options == expected);
  }
  CHECK(configured("TRACE_ID=\"build #7\" # quoted").options.trace_id == "build #7");
  CHECK(configured("TRACE_ID='tis # Ann").options.trace_id == "'tis");
  CHECK(configured("REQUEST_TRACE_ID=7#as Kineto reads it").options.trace_id == "7");
}

TEST_CASE("a path may begin with ~", "[options]") {
  const Scratch scratch;
  const std::filesystem::path library = scratch.write("cupti.so", "");
  const std::filesystem::path folder = library.parent_path();
  const ScopedVariable home("HOME", folder);
  const std::filesystem::path file = scratch.write("a.conf", "OUTPUT=~/traces\nCUPTI=~/cupti.so");
  CHECK(run({"--config=~" / file.filename()}) == run({"-o", folder / "traces", "--cupti", library}));
  CHECK(run({"--output=~old"}).output == std::filesystem::current_path() / "~old");
}

TEST_CASE("each Kineto key takes effect or says why not", "[options]") {
  for (const KinetoKey& kineto : kineto_keys()) {
    CAPTURE(kineto.key);
    bool heard = false;
    for (const char* value : {"true", "false", "7", "kernel", "4102444800000"}) {
      try {
        const Request request = parse_config(Command::Run, std::string(kineto.key) + "=" + value, "a.conf");
        heard = heard || request.assignments.size() + request.warnings.size() == 1;
      } catch (const Error& error) {
        CHECK_THAT(error.what(), ContainsSubstring("a.conf:1: "));
      }
    }
    CHECK(heard);
  }
  const Parsed parsed =
      configured("ACTIVITIES_ITERATIONS=3\nACTIVITIES_DURATION_MSECS=5\nPROFILE_WITH_STAK=1");
  CHECK(parsed.options.settings.window == wire::Window{.steps = 3});
  REQUIRE(parsed.warnings.size() == 2);
  CHECK_THAT(parsed.warnings[0], ContainsSubstring("Did you mean PROFILE_WITH_STACK?"));
  CHECK_THAT(parsed.warnings[1], ContainsSubstring("ACTIVITIES_ITERATIONS=3 overrules it"));

  const std::string off = "ACTIVITIES_ENABLED=false\nACTIVITIES_DURATION_SECS=1";
  CHECK(configured(off).options == run({"--capture=trigger"}));
  CHECK_THROWS_WITH(configured(off, {}, Command::Trigger), ContainsSubstring("turns the request off"));
  CHECK(configured("CYCLES=2", {}, Command::Trigger).warnings.size() == 1);
}

TEST_CASE("a bad line is reported with its number", "[options]") {
  CHECK_THROWS_WITH(configured("GC=1\r\n\r\nSHAPES\r\n"),
                    ContainsSubstring("a.conf:3: SHAPES: expected KEY=VALUE"));
  CHECK_THROWS_WITH(configured("#\nACTIVITIES_DURATION_MSECS=-5"), ContainsSubstring("a.conf:2: "));
  CHECK_THROWS_WITH(configured("ACTIVITY_TYPES=kernel,cpu_ops"), ContainsSubstring("Did you mean cpu_op?"));
  CHECK_THROWS_WITH(configured(std::string("\xFF\xFEG\0C\0", 6)), ContainsSubstring("Save it as UTF-8"));
}

TEST_CASE("any words give options or an Error", "[options]") {
  Words pieces{"",  "-", "--", "=",   "-q",  "-o",   "no-", "1",     "0",
               "s", ",", ":",  "nan", "1e9", "\xff", " ",   "active"};
  for (const Option& option : table()) {
    if (option.name != "config") pieces.push_back(option.flag());
  }
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    Words words(random() % 4);
    for (std::string& word : words) {
      for (auto count = 1 + random() % 3; count > 0; --count) word += pieces[random() % pieces.size()];
    }
    try {
      const Parsed parsed = parse(round % 2 == 0 ? Command::Run : Command::Trigger, words);
      ++accepted;
      if (from_variables(parsed.variables) != parsed.options) FAIL("round " << round);
    } catch (const Error& error) {
      if (*error.what() == '\0') FAIL("round " << round);
    }
  }
  CHECK(accepted > 300);
}
