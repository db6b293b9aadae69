#include "triton/signature.h"

#include <cstdio>
#include <cstring>
#include <memory>
#include <span>
#include <string>

#include "triton/failure.h"

namespace mipl::triton {

namespace {

struct DeleteMessage {
    void operator()(Message* message) const { log_failure(TRITONSERVER_MessageDelete(message)); }
};

std::string config_as_json(Model* version) {
    Message* message;
    check(TRITONBACKEND_ModelConfig(version, 1, &message));
    const std::unique_ptr<Message, DeleteMessage> owned{message};
    const char* text;
    size_t bytes;
    check(TRITONSERVER_MessageSerializeToJson(message, &text, &bytes));
    return {text, bytes};
}

// As mipl-export writes it: the width, and zlib's CRC-32 of the class names, each ended by a zero.
std::string signature_of(const mipl_model* model) {
    uint32_t crc = ~0u;
    for (int64_t index = 0; index < mipl_class_count(model); ++index) {
        const char* name = mipl_class_name(model, index);
        for (const unsigned char byte : std::span(name, std::strlen(name) + 1)) {
            crc ^= byte;
            for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        }
    }
    char checksum[9];
    std::snprintf(checksum, sizeof checksum, "%08x", ~crc);
    return std::to_string(mipl_width(model)) + " features, classes " + checksum;
}

}  // namespace

// A quote within a text is escaped, so a user's text cannot pass for either of these.
bool fits_config(Model* version, const mipl_model* model) {
    const std::string config = config_as_json(version);
    const auto has_text = [&](const std::string& text) { return config.find('"' + text + '"') != std::string::npos; };
    return !has_text("signature") || has_text(signature_of(model));
}

}  // namespace mipl::triton
