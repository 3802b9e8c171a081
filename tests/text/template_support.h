// Helpers for the tests of the Jinja interpreter and of chat templates.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "support/support.h"
#include "text/marked_text.h"

namespace kinglet::testing {

inline std::string read_template_data(const std::string& name) {
  return read_file(data_path("templates/" + name), 1'000'000);
}

// The rows of a table that tests/oracles/templates.py wrote.
inline std::vector<std::vector<std::string>> read_template_table(const std::string& name) {
  const std::string table = read_template_data(name);
  std::vector<std::vector<std::string>> rows;
  std::vector<std::string> row(1);
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i] == '\n') {
      rows.push_back(row);
      row.assign(1, "");
    } else if (table[i] == '\t') {
      row.emplace_back();
    } else if (table[i] == '\\') {
      row.back() += static_cast<char>(std::stoi(table.substr(i + 2, 2), nullptr, 16));
      i += 3;
    } else {
      row.back() += table[i];
    }
  }
  return rows;
}

// The text, with each range that came from messages between « and ».
inline std::string show_marks(const text::MarkedText& marked) {
  std::string shown;
  std::size_t done = 0;
  for (const auto& [begin, end] : marked.message_ranges) {
    shown += marked.text.substr(done, begin - done) + "«" + marked.text.substr(begin, end - begin) + "»";
    done = end;
  }
  return shown + marked.text.substr(done);
}

inline std::string repeated(std::string_view piece, std::size_t times) {
  std::string whole;
  for (std::size_t i = 0; i < times; ++i) whole += piece;
  return whole;
}

}  // namespace kinglet::testing
