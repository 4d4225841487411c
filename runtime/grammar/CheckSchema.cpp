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

} // namespace

Status checkSchema(const Json &schema) {
  if (schema.is_array())
    for (const Json &each : schema)
      LLMC_TRY(checkSchema(each));
  if (!schema.is_object())
    return {};
  LLMC_TRY(checkKeywords(schema));
  for (const char *keyword : {"items", "prefixItems", "additionalProperties", "unevaluatedItems",
                              "unevaluatedProperties", "anyOf", "oneOf", "allOf"})
    if (schema.contains(keyword))
      LLMC_TRY(checkSchema(schema[keyword]).within(keyword));
  for (const char *keyword : {"properties", "patternProperties", "$defs", "definitions"})
    if (schema.contains(keyword))
      for (const auto &[name, each] : schema[keyword].items())
        LLMC_TRY(checkSchema(each).within(jsonExcerpt(name)));
  return {};
}

} // namespace llmc
