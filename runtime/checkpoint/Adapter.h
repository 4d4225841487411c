// A LoRA adapter as PEFT saves it: adapter_config.json and adapter_model.safetensors.
#pragma once

#include "runtime/checkpoint/AdapterConfig.h"
#include "runtime/checkpoint/ExpertFactors.h"
#include "runtime/checkpoint/WeightSource.h"

#include <map>

namespace llmc {

inline constexpr char kAdapterWeightsFile[] = "adapter_model.safetensors";

/// PEFT's tensors are named kAdapterPrefix + module + one of these endings.
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";
inline constexpr std::string_view kLoraA = ".lora_A.weight", kLoraB = ".lora_B.weight";
/// PEFT keeps an adapted module's own tensors one level down.
inline constexpr std::string_view kWrapped = ".base_layer";

/// A module whose [out, in] matrix gains scale * B A.
struct LoraModule {
  const StoredTensor *a = nullptr;         ///< [rank, in]
  const StoredTensor *b = nullptr;         ///< [out, rank]
  const StoredTensor *bias = nullptr;      ///< [out], with lora_bias: the bias gains scale * this.
  const StoredTensor *magnitude = nullptr; ///< [out], with DoRA: the length of each row.
  /// An embedding's table is [in, out], so it gains the transpose.
  bool isEmbedding = false;
  float scale = 1; ///< After rank_pattern and alpha_pattern.
  int64_t rank = 0;
  /// Set for a fused tensor of experts, whose name is then the module's path.
  std::unique_ptr<ExpertFactors> stack;
};

/// One of the two matrices of a module, or of one of its experts.
struct LoraFactor {
  const LoraModule *module = nullptr; ///< Null if there is none.
  StoredTensor tensor;
};

class Adapter {
public:
  /// Reads the config and the tensors' header. An option that llmc cannot honour is refused by
  /// name, and so is a tensor that disagrees with the config.
  static Result<Adapter> open(const std::filesystem::path &folder);
  /// As open(), without what it has for the other parts of a multimodal model.
  static Result<Adapter> openForText(const std::filesystem::path &folder);

  const std::filesystem::path &folder() const { return folder_; }
  const AdapterConfig &config() const { return config_; }
  const LoraSettings &settings() const { return config_.settings; }
  /// By the module's path in the model, such as "model.layers.0.self_attn.q_proj".
  const std::map<std::string, LoraModule> &modules() const { return modules_; }
  /// Under any spelling of `path`. Null if there is none.
  const LoraModule *findModule(const std::string &path, std::string_view optionalPrefix) const;
  /// The same, where `path` may also be that of one expert's matrix.
  LoraFactor findFactor(const std::string &path, bool isA, std::string_view optionalPrefix) const;
  /// The --lora-targets that choose its modules, and no experts besides.
  std::set<std::string> targets() const;
  /// Whole tensors that take the place of the model's, by the model's name for them. They come from
  /// modules_to_save, trained biases and saved embeddings.
  const std::map<std::string, const StoredTensor *> &replacements() const { return replacements_; }

  /// Leaves just the replacements that change `base`. PEFT often saves the embeddings though
  /// nothing has trained them, and one of a tied pair for both.
  Status settleReplacements(const Checkpoint &base, const CheckpointReference &naming);
  /// Forgets the second of two replacements that give a tied pair the same values. Returns whether
  /// the pair is still one tensor once the adapter is applied.
  Result<bool> keepTied(const std::string &name, const std::string &alias,
                        std::string_view optionalPrefix);

private:
  void addTiedReplacements(const CheckpointReference &naming);
  Status addTensor(const StoredTensor &tensor);
  Status nameExpertTensors();
  Status checkModule(const std::string &path, LoraModule &module) const;

  std::filesystem::path folder_;
  AdapterConfig config_;
  std::unique_ptr<SafetensorsFile> file_;
  std::map<std::string, LoraModule> modules_;
  std::map<std::string, const LoraModule *> byUnifiedName_;
  std::map<std::string, const StoredTensor *> replacements_;
};

/// For serving: the values of `base` with the adapter in `folder` added in f32, in any layout.
/// An adapter tensor that matches no tensor of `artifact` is an error. `checkpoint` is what `base`
/// reads, if it reads any.
Result<std::unique_ptr<WeightSource>> makeMergedSource(std::unique_ptr<WeightSource> base,
                                                       const std::filesystem::path &folder,
                                                       const Artifact &artifact,
                                                       const Checkpoint *checkpoint = nullptr);

/// For training: fills the Adapter weights of `artifact` from `adapter`, which is borrowed. The
/// rank and the modules must be those of the artifact; the error says what to compile with.
Result<std::unique_ptr<WeightSource>> makeFactorSource(const Adapter &adapter,
                                                       const Artifact &artifact);

/// The same with new factors, as PEFT makes them: A is uniform within 1 / sqrt(in), and B is zero.
std::unique_ptr<WeightSource> makeFreshFactorSource(uint64_t seed);

} // namespace llmc
