llmc_library(llmc_checkpoint RECURSE llmc_base llmc_artifact llmc_models llmc_text)
target_include_directories(llmc_checkpoint SYSTEM PRIVATE ${LLMC_XXHASH_INCLUDE})
llmc_optimize_for_size(GgufModel.cpp GgufNames.cpp GgufText.cpp Schemes.cpp PackedModules.cpp
                       ModulePatterns.cpp Adapter*.cpp CompanionFiles.cpp Checkpoint.cpp
                       TensorMatch.cpp ModelIdentity.cpp Safetensors.cpp ExpertFactors.cpp
                       FactorSource.cpp Save*.cpp)
