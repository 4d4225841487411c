#include "runtime/grammar/CheckSchema.h"

#include "runtime/text/Unicode.h"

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
/// These hold more schemas: one or a list, or else by name.
const Keywords kSchemas = {"items",
                           "prefixItems",
                           "additionalProperties",
                           "unevaluatedItems",
                           "unevaluatedProperties",
                           "anyOf",
                           "oneOf",
                           "allOf"};
const Keywords kNamedSchemas = {"properties", "patternProperties", "$defs", "definitions"};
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
  if (const char *list = findAny(schema, {"enum", "const"}); list && (alone || bound))
    return fail(R"("{}" beside "{}" is not supported; list only the values that fit)",
                alone ? alone : bound, list);
  if (bound && !schema.contains("type") && !findAny(schema, kStructure))
    return fail(R"("{}" needs a "type" beside it)", bound);
  for (const char *keyword : kPassedOver)
    if (schema.contains(keyword) && !(keyword == kUnique && schema[keyword] == false))
      return fail(R"("{}" is not supported)", keyword);
  for (const char *count : kCounts)
    if (schema.contains(count) && schema[count].is_number() && schema[count] > kMaxCount)
      return fail(R"("{}" is over the limit of {})", count, kMaxCount);
  const Json properties = schema.value("properties", Json::object());
  // Nothing keeps a model from writing a key twice.
  if (schema.value("minProperties", Json(0)) > std::max<size_t>(properties.size(), 1))
    return fail(R"("minProperties" cannot be above 1 and above the number of "properties")");
  for (const Json &name : schema.value("required", Json::array()))
    if (name.is_string() && !properties.contains(name))
      return fail(R"({} is required, but is not among the "properties")", jsonExcerpt(name));
  return {};
}

/// XGrammar matches a pattern against the JSON, in which some characters are spelled otherwise. It
/// keeps those out of classes, but only in a pattern of ASCII.
Status checkPattern(std::string_view pattern, GrammarBudget &budget) {
  bool isInClass = false, isAscii = true, isWide = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const bool isEscaped = pattern[at] == '\\' && at + 1 < pattern.size();
    const char each = pattern[at += isEscaped];
    const auto isAny = [&](std::string_view escaped, std::string_view plain) {
      return (isEscaped ? escaped : plain).find(each) != std::string_view::npos;
    };
    if (!isInClass && isAny(R"("\nrtfv)", "\"\n\r\t"))
      return fail(
          "the pattern {} has a quote, a backslash or a control character, which is not supported",
          excerpt(pattern));
    isAscii &= each >= ' ' && each <= '~';
    isWide |= isAny(R"(sSWD"\)", isInClass ? "^\"" : ".");
    isInClass = isAny("", "[") || (isInClass && !isAny("", "]"));
  }
  if (isWide && !isAscii)
    return fail(R"(the pattern {} is not ASCII, so it cannot have ".", "[^" or the like)",
                excerpt(pattern));
  return budget.takeRegex(pattern);
}

/// Only what checkSchema() reaches may be referred to.
Status checkReference(const std::string &reference, GrammarBudget &budget) {
  for (const Keywords keywords : {kSchemas, kNamedSchemas})
    for (const char *keyword : keywords)
      if (reference == "#" || (reference + "/").starts_with(fmt::format("#/{}/", keyword)))
        return budget.takeReference();
  return fail(R"("$ref" is {}; its URI must lead into the schema's own "$defs")",
              excerpt(reference));
}

Status charge(const Json &schema, GrammarBudget &budget) {
  const auto sizeOf = [&](const char *keyword) {
    return schema.contains(keyword) ? std::ssize(schema[keyword]) : 0;
  };
  for (const char *path : {"/pattern", "/propertyNames/pattern"})
    if (const Json::json_pointer pointer(path);
        schema.contains(pointer) && schema[pointer].is_string())
      LLMC_TRY(checkPattern(schema[pointer].get_ref<const std::string &>(), budget));
  if (schema.contains("patternProperties"))
    for (const auto &each : schema["patternProperties"].items())
      LLMC_TRY(checkPattern(each.key(), budget));
  if (const Json reference = schema.value("$ref", Json()); reference.is_string())
    LLMC_TRY(checkReference(reference, budget));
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
  for (const char *keyword : kSchemas)
    if (schema.contains(keyword))
      LLMC_TRY(checkSchema(schema[keyword], budget).within(keyword));
  for (const char *keyword : kNamedSchemas)
    if (schema.contains(keyword))
      for (const auto &[name, each] : schema[keyword].items())
        LLMC_TRY(checkSchema(each, budget).within(jsonExcerpt(name)));
  return {};
}

} // namespace llmc
