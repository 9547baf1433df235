#include "formats/nsight/database.hpp"

#include <fmt/core.h>
#include <sqlite3.h>

#include <algorithm>
#include <array>

#include "formats/readers.hpp"
#include "support/input.hpp"

namespace kerntap::formats::nsight {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostStringBytes = 8 << 20;
constexpr std::size_t kBytesPerString = 64;  // of the map's own

// SQLite reads a last page that is cut short as zeros, so the size that the header states is checked here.
void check_size(const fs::path& path) {
  std::array<char, 100> header{};
  const std::size_t header_size = Input(path).read(header);
  const auto number = [&](std::size_t offset, std::size_t size) {
    std::uint64_t value = 0;
    for (const char byte : std::span(header).subspan(offset, size))
      value = value << 8U | static_cast<unsigned char>(byte);
    return value;
  };
  if (!fs::is_regular_file(path))
    throw Error(path.string() + ": a database cannot be read from a pipe: save it to a file");
  const std::uint64_t size = fs::file_size(path);
  const std::string_view magic(header.data(), std::min<std::size_t>(header_size, 15));
  if (!std::string_view("SQLite format 3").starts_with(magic))
    throw NotATrace(path.string() + ": not a trace: it is no SQLite database");
  const std::uint64_t page_size = number(16, 2) == 1 ? 65536 : number(16, 2);
  const bool states_its_size = number(24, 4) == number(92, 4);
  if (size < header.size() || (states_its_size && size < page_size * number(28, 4))) {
    throw Error(fmt::format("{}: the database is cut short, after {} bytes: copy or export it again",
                            path.string(), size));
  }
}

std::string quoted_name(std::string_view name) {
  const std::unique_ptr<char, void (*)(void*)> text(sqlite3_mprintf("\"%w\"", std::string(name).c_str()),
                                                    sqlite3_free);
  return text.get();
}

}  // namespace

void Query::Finalize::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

bool Query::next() {
  if (!statement_) return false;
  const int status = sqlite3_step(statement_.get());
  if (status != SQLITE_ROW && status != SQLITE_DONE) throw database_->failure();
  return status == SQLITE_ROW;
}

Error Query::bad_value(int column, std::string_view fault) const {
  return database_->damage(
      fmt::format("a value of {}.{} is {}", table_, sqlite3_column_name(statement_.get(), column), fault));
}

std::optional<std::int64_t> Query::maybe(int column) const {
  // Safe to look into, because the connection has no mutex.
  sqlite3_value* value = sqlite3_column_value(statement_.get(), column);
  const int type = sqlite3_value_type(value);
  if (type == SQLITE_INTEGER) return sqlite3_value_int64(value);
  if (type == SQLITE_NULL) return std::nullopt;
  throw bad_value(column, "no whole number");
}

std::int64_t Query::integer(int column) const {
  if (const auto value = maybe(column)) return *value;
  throw bad_value(column, "missing");
}

std::optional<std::int64_t> Query::maybe_time(int column) const {
  // What happened just before the session began has a negative time.
  constexpr std::int64_t kEarliestTime = -1'000'000'000'000'000;
  const auto value = maybe(column);
  if (value && (*value < kEarliestTime || *value > kLatestTime)) throw bad_value(column, "no possible time");
  return value;
}

std::int64_t Query::time(int column) const {
  if (const auto value = maybe_time(column)) return *value;
  throw bad_value(column, "missing");
}

std::string_view Query::text(int column) const {
  const auto* bytes = reinterpret_cast<const char*>(sqlite3_column_text(statement_.get(), column));
  if (bytes == nullptr) return {};
  return {bytes, static_cast<std::size_t>(sqlite3_column_bytes(statement_.get(), column))};
}

void Database::Close::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }

Database::Database(const fs::path& path) : path_(path) {
  check_size(path);
  sqlite3* connection = nullptr;
  // A relative name could be taken for a URI.
  const int status = sqlite3_open_v2(fs::absolute(path).c_str(), &connection,
                                     SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, nullptr);
  connection_.reset(connection);
  // One transaction, or each look-up would lock the file anew.
  constexpr const char* kSetUp = "PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; BEGIN";
  if (status != SQLITE_OK || sqlite3_exec(connection, kSetUp, nullptr, nullptr, nullptr) != SQLITE_OK)
    throw failure();

  // Only tables that are stored: a view could compute rows for ever.
  Query columns = prepare("sqlite_master",
                          "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
                          "WHERE t.type = 'table' AND t.rootpage > 0");
  while (columns.next()) tables_[std::string(columns.text(0))].columns.emplace(columns.text(1));
  const auto is_nsights = [](const auto& table) {
    const std::string& name = table.first;
    return name.starts_with("CUPTI_ACTIVITY_KIND_") || name == "NVTX_EVENTS" || name == "ANALYSIS_DETAILS";
  };
  if (!has("StringIds") || std::ranges::none_of(tables_, is_nsights))
    throw NotATrace(path.string() +
                    ": not a trace: it is a SQLite database, but no export of Nsight Systems");
  string_by_id_ = select("StringIds", {"value"}, "WHERE id = ?");
}

Error Database::damage(std::string_view fault) const {
  return Error(fmt::format("{}: the database is damaged ({}): export it again", path_.string(), fault));
}

Error Database::failure() const {
  const int code = sqlite3_errcode(connection_.get());
  const char* message = sqlite3_errmsg(connection_.get());
  if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) return damage(message);
  return Error(fmt::format("cannot read {}: {}", path_.string(), message));
}

Query Database::prepare(std::string_view table, const std::string& sql) {
  sqlite3_stmt* statement = nullptr;
  if (sqlite3_prepare_v2(connection_.get(), sql.c_str(), -1, &statement, nullptr) != SQLITE_OK)
    throw failure();
  Query query(*this, table);
  query.statement_.reset(statement);
  return query;
}

Query Database::select(std::string_view table, std::initializer_list<std::string_view> columns,
                       std::string_view clauses) {
  const auto found = tables_.find(table);
  if (found == tables_.end()) return {*this, table};
  found->second.is_read = true;
  std::string list;
  for (std::string_view column : columns) {
    const bool may_be_absent = column.ends_with('?');
    column.remove_suffix(may_be_absent ? 1 : 0);
    const bool is_there = found->second.columns.contains(column);
    if (!is_there && !may_be_absent) {
      throw Error(
          fmt::format("{}: the table {} has no column \"{}\"; kerntap reads Nsight Systems' schemas "
                      "2.9 to 3.25",
                      path_.string(), table, column));
    }
    list.append(list.empty() ? "" : ", ").append(is_there ? quoted_name(column) : "NULL");
  }
  return prepare(table, fmt::format("SELECT {} FROM {} {}", list, quoted_name(table), clauses));
}

std::string_view Database::string(std::int64_t id) {
  if (const auto known = strings_.find(id); known != strings_.end()) return known->second;
  if (string_bytes_ > kMostStringBytes) {
    strings_.clear();
    string_bytes_ = 0;
  }
  Query& query = string_by_id_.value();  // NOLINT(bugprone-unchecked-optional-access): the constructor's
  sqlite3_reset(query.statement_.get());
  sqlite3_bind_int64(query.statement_.get(), 1, id);
  if (!query.next()) throw damage(fmt::format("StringIds has no entry {}", id));
  const std::string_view text = query.text(0);
  string_bytes_ += text.size() + kBytesPerString;
  return strings_[id] = text;
}

std::uint64_t Database::count_unread_events() {
  std::uint64_t count = 0;
  for (const auto& [name, table] : tables_) {
    if (table.is_read || (!table.columns.contains("start") && !table.columns.contains("timestamp"))) continue;
    Query rows = prepare(name, "SELECT count(*) FROM " + quoted_name(name));
    if (rows.next()) count += rows.integer(0);
  }
  return count;
}

}  // namespace kerntap::formats::nsight
