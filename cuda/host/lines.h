#pragma once

#include <charconv>
#include <cmath>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "team/interrupts.h"

namespace fsa::host {

// Splits UTF-8 text into lines, and lines into fields at spaces and tabs. Blank lines are skipped.
class Lines {
 public:
  std::vector<std::string_view> fields;

  // With `split_brackets`, [ and ] are fields of their own even with no space around them.
  Lines(std::string_view text, bool split_brackets) : rest_(text), split_brackets_(split_brackets) {}

  bool next() {
    interruption_point();
    fields.clear();
    while (fields.empty() && !rest_.empty()) {
      const size_t end = split_line();
      rest_.remove_prefix(std::min(end + (rest_.substr(end, 2) == "\r\n" ? 2 : 1), rest_.size()));
      ++number_;
    }
    return !fields.empty();
  }

  // Goes on to the next block of whole lines.
  void resume(std::string_view text) { rest_ = text; }

  int64_t number() const { return number_; }
  bool is_last() const { return rest_.empty(); }

  [[noreturn]] void fail(const std::string& why) const {
    throw std::invalid_argument("line " + std::to_string(number_) + ": " + why);
  }

  // The field in quotes, cut short between two characters if it is long.
  static std::string quote(std::string_view field) {
    size_t size = std::min<size_t>(field.size(), 40);
    while (size < field.size() && (field[size] & 0xc0) == 0x80) ++size;
    std::string shown(field.substr(0, size));
    for (char& c : shown)
      if (static_cast<unsigned char>(c) < ' ') c = '?';
    return "'" + shown + (size < field.size() ? "...'" : "'");
  }

  template <class T>
  static bool parse(std::string_view field, T& value) {
    if (field.size() > 1 && field[0] == '+' && field[1] != '-') field.remove_prefix(1);
    const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
    return error == std::errc() && end == field.data() + field.size();
  }

  int integer(size_t field, const char* what) const {
    int value = 0;
    if (!parse(at(field, what), value))
      fail(std::string(what) + " must be a 32-bit integer, not " + quote(fields[field]));
    return value;
  }

  double real(size_t field, const char* what) const {
    double value = 0;
    if (!parse(at(field, what), value) || std::isnan(value))
      fail(std::string(what) + " must be a number, not " + quote(fields[field]));
    return value;
  }

  std::string_view at(size_t field, const char* what) const {
    if (field >= fields.size())
      fail(std::string(what) + " is missing after " + std::to_string(fields.size()) + " fields");
    return fields[field];
  }

 private:
  static bool is_line_end(char c) { return c == '\n' || c == '\r'; }
  static bool is_space(char c) { return c == ' ' || c == '\t'; }
  bool is_bracket(char c) const { return split_brackets_ && (c == '[' || c == ']'); }
  bool is_within_field(char c) const {
    return (static_cast<unsigned char>(c) > ' ' || !(is_space(c) || is_line_end(c))) && !is_bracket(c);
  }

  // Lists the next line's fields, in one pass, and returns its length.
  size_t split_line() {
    const std::string_view text = rest_;
    size_t end = 0;
    while (end < text.size() && !is_line_end(text[end])) {
      const size_t begin = end++;
      if (is_space(text[begin])) continue;
      if (!is_bracket(text[begin]))
        while (end < text.size() && is_within_field(text[end])) ++end;
      fields.emplace_back(text.data() + begin, end - begin);
    }
    return end;
  }

  std::string_view rest_;
  const bool split_brackets_;
  int64_t number_ = 0;
};

}  // namespace fsa::host
