#include "runtime/grammar/CheckSchema.h"

namespace llmc {
namespace {

using Keywords = std::initializer_list<const char *>;

/// XGrammar reads the first of these that a schema has, and nothing beside it.
const Keywords kReadAlone = {"$ref", "anyOf", "oneOf", "allOf"};
/// These imply a type.
const Keywords kStructure = {"properties", "additionalProperties", "items", "prefixItems"};
/// These are read only beside one.
const Keywords kBounds = {"required",         "patternProperties", "propertyNames", "minProperties",
                          "maxProperties",    "minItems",          "maxItems",      "minLength",
                          "maxLength",        "pattern",           "minimum",       "maximum",
                          "exclusiveMinimum", "exclusiveMaximum",  "multipleOf"};
/// It passes over these in silence.
constexpr const char *kUnique = "uniqueItems";
const Keywords kPassedOver = {
    "not", "if", "dependencies", "dependentRequired", "dependentSchemas", "contains", kUnique};
/// The time to compile grows with these.
const Keywords kCounts = {"minItems",  "maxItems",      "minLength",
                          "maxLength", "minProperties", "maxProperties"};
constexpr int64_t kMaxCount = 1 << 20;

const char *findAny(const Json &schema, Keywords keywords, const char *except = nullptr) {
  for (const char *keyword : keywords)
    if (keyword != except && schema.contains(keyword))
      return keyword;
  return nullptr;
}

Status checkKeywords(const Json &schema) {
  const char *alone = findAny(schema, kReadAlone), *bound = findAny(schema, kBounds);
  for (const char *other : {findAny(schema, kReadAlone, alone), findAny(schema, kStructure), bound})
    if (alone && other)
      return fail(R"("{}" beside "{}" is not supported; put it in each alternative)", other, alone);
  if (bound && !findAny(schema, {"type", "enum", "const"}) && !findAny(schema, kStructure))
    return fail(R"("{}" needs a "type" beside it)", bound);
  for (const char *keyword : kPassedOver)
    if (schema.contains(keyword) && !(keyword == kUnique && schema[keyword] == false))
      return fail(R"("{}" is not supported)", keyword);
  for (const char *count : kCounts)
    if (schema.contains(count) && schema[count].is_number() && schema[count] > kMaxCount)
      return fail(R"("{}" is over the limit of {})", count, kMaxCount);
  const Json properties = schema.value("properties", Json::object());
  for (const Json &name : schema.value("required", Json::array()))
    if (name.is_string() && !properties.contains(name))
      return fail(R"({} is required, but is not among the "properties")", jsonExcerpt(name));
  return {};
}

Status charge(const Json &schema, GrammarBudget &budget) {
  const auto sizeOf = [&](const char *keyword) {
    return schema.contains(keyword) ? std::ssize(schema[keyword]) : 0;
  };
  for (const char *path : {"/pattern", "/propertyNames/pattern"})
    if (const Json::json_pointer pointer(path);
        schema.contains(pointer) && schema[pointer].is_string())
      LLMC_TRY(budget.takeRegex(schema[pointer].get_ref<const std::string &>()));
  if (schema.contains("patternProperties"))
    for (const auto &each : schema["patternProperties"].items())
      LLMC_TRY(budget.takeRegex(each.key()));
  return budget.takeObject(std::max<int64_t>(sizeOf("properties") - sizeOf("required"), 0),
                           findAny(schema, {"minProperties", "maxProperties"}));
}

} // namespace

Status checkSchema(const Json &schema, GrammarBudget &budget) {
  if (schema.is_array())
    for (const Json &each : schema)
      LLMC_TRY(checkSchema(each, budget));
  if (!schema.is_object())
    return {};
  LLMC_TRY(checkKeywords(schema));
  LLMC_TRY(charge(schema, budget));
  for (const char *keyword : {"items", "prefixItems", "additionalProperties", "unevaluatedItems",
                              "unevaluatedProperties", "anyOf", "oneOf", "allOf"})
    if (schema.contains(keyword))
      LLMC_TRY(checkSchema(schema[keyword], budget).within(keyword));
  for (const char *keyword : {"properties", "patternProperties", "$defs", "definitions"})
    if (schema.contains(keyword))
      for (const auto &[name, each] : schema[keyword].items())
        LLMC_TRY(checkSchema(each, budget).within(jsonExcerpt(name)));
  return {};
}

} // namespace llmc
