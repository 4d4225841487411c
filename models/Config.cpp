#include "models/Config.h"

#include "runtime/base/Json.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace llmc::models {
namespace {

bool holdsSomething(const Json &value) {
  if (value.is_string())
    return !value.get_ref<const std::string &>().empty();
  if (value.is_number())
    return value.get<double>() != 0;
  return !value.empty() && value != false;
}

bool isPositive(const Json &value) {
  const double number = value.is_number() ? value.get<double>() : 0;
  return number >= std::numeric_limits<float>::min() && number <= std::numeric_limits<float>::max();
}

} // namespace

Config::Config(const Json &object, Findings &findings, std::string path)
    : object_(&object), findings_(&findings), path_(std::move(path)) {}

const Json *Config::find(std::string_view key) {
  ignore(key);
  const auto entry = object_->find(key);
  return entry == object_->end() ? nullptr : &*entry;
}

int64_t Config::integer(std::string_view key, const Json &value, int64_t least, int64_t limit) {
  const double number = value.is_number() ? value.get<double>() : -1;
  if (number >= least && number <= limit && number == std::floor(number))
    return static_cast<int64_t>(number);
  refuse(key, fmt::format("expected a whole number from {} to {}", least, limit));
  return least;
}

int64_t Config::size(std::string_view key, int64_t fallback, int64_t limit) {
  const Json *value = find(key);
  return value ? integer(key, *value, 1, limit) : fallback;
}

std::optional<int64_t> Config::optionalSize(std::string_view key, std::optional<int64_t> fallback,
                                            int64_t limit) {
  const Json *value = find(key);
  if (!value)
    return fallback;
  return value->is_null() ? std::nullopt : std::optional(integer(key, *value, 1, limit));
}

int64_t Config::index(std::string_view key, int64_t fallback, int64_t limit) {
  const Json *value = find(key);
  return value ? integer(key, *value, 0, limit) : fallback;
}

std::vector<int64_t> Config::indices(std::string_view key, int64_t limit) {
  const Json *list = find(key);
  std::vector<int64_t> result;
  if (list && list->is_array())
    for (auto value = list->begin(); value != list->end() && findings_->status.ok(); ++value)
      result.push_back(integer(key, *value, 0, limit));
  else if (list && !list->is_null())
    refuse(key, "expected a list of whole numbers");
  return result;
}

double Config::positive(std::string_view key, std::optional<double> fallback) {
  const Json *value = find(key);
  if (!value && fallback)
    return *fallback;
  if (value && isPositive(*value))
    return value->get<double>();
  refuse(key, "expected a number above 0, within the range of f32");
  return 1;
}

std::optional<double> Config::optionalPositive(std::string_view key,
                                               std::optional<double> fallback) {
  const Json *value = find(key);
  if (!value)
    return fallback;
  return value->is_null() ? std::nullopt : std::optional(positive(key, std::nullopt));
}

double Config::rate(std::string_view key, double fallback) {
  const Json *value = find(key);
  if (!value)
    return fallback;
  if (value->is_number() && value->get<double>() >= 0 && value->get<double>() <= 1)
    return value->get<double>();
  if (!value->is_null())
    refuse(key, "expected a number from 0 to 1");
  return 0;
}

std::vector<double> Config::positives(std::string_view key, size_t count) {
  const Json *list = find(key);
  if (list && list->is_array() && list->size() == count &&
      std::all_of(list->begin(), list->end(), isPositive))
    return list->get<std::vector<double>>();
  refuse(key, fmt::format("expected a list of {} numbers above 0", count));
  std::vector<double> harmless(count, 1);
  return harmless;
}

bool Config::flag(std::string_view key, bool fallback) {
  const Json *value = find(key);
  if (!value)
    return fallback;
  if (!value->is_boolean() && !value->is_null())
    refuse(key, "expected true or false");
  return *value == true;
}

std::optional<std::string> Config::optionalText(std::string_view key) {
  const Json *value = find(key);
  if (value && value->is_string())
    return value->get<std::string>();
  if (value && !value->is_null())
    refuse(key, "expected a string");
  return std::nullopt;
}

std::optional<std::vector<std::string>> Config::optionalTexts(std::string_view key) {
  const Json *list = find(key);
  if (!list || list->is_null())
    return std::nullopt;
  if (list->is_array() &&
      std::all_of(list->begin(), list->end(), [](const Json &item) { return item.is_string(); }))
    return list->get<std::vector<std::string>>();
  refuse(key, "expected a list of strings");
  return std::nullopt;
}

std::optional<Config> Config::optionalObject(std::string_view key) {
  const Json *value = find(key);
  if (!value || value->empty())
    return std::nullopt;
  if (value->is_object())
    return Config(*value, *findings_, fmt::format("{}{}.", path_, key));
  refuse(key, "expected an object");
  return std::nullopt;
}

bool Config::isGiven(std::string_view key) {
  const Json *value = find(key);
  return value && !value->is_null();
}

bool Config::isSet(std::string_view key) {
  const Json *value = find(key);
  return value && holdsSomething(*value);
}

std::string_view Config::spelling(std::string_view key, std::string_view synonym) {
  const Json *first = find(key);
  const Json *second = find(synonym);
  if (!second || second->is_null())
    return key;
  if (first && !first->is_null() && *first != *second)
    refuse(key, fmt::format("its other spelling, {}, is {}", synonym, jsonExcerpt(*second)));
  return synonym;
}

void Config::ignore(std::string_view key) { read_.emplace(key); }

std::vector<std::string> Config::unreadKeys() const {
  std::vector<std::string> keys;
  for (const auto &[key, value] : object_->get_ref<const Json::object_t &>())
    if (!read_.contains(key) && holdsSomething(value))
      keys.push_back(key);
  return keys;
}

std::string Config::describe(std::string_view key, std::string_view reason) {
  const Json *value = find(key);
  const bool plain = std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; });
  return fmt::format("{}{} is {}; {}", path_, plain ? std::string(key) : jsonExcerpt(key),
                     value ? jsonExcerpt(*value) : "missing", reason);
}

void Config::refuse(std::string_view key, std::string_view reason) {
  if (findings_->status.ok())
    findings_->status = Status::failure(describe(key, reason));
}

void Config::warn(std::string_view key, std::string_view reason) {
  findings_->warnings.push_back(describe(key, reason));
}

} // namespace llmc::models
