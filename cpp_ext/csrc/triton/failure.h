// Between Triton's errors, libmipl's statuses and exceptions.
#pragma once

#include <memory>
#include <new>
#include <stdexcept>
#include <string>

#include "mipl.h"
#include "triton/api.h"

namespace mipl::triton {

struct DeleteError {
    void operator()(Error* error) const { TRITONSERVER_ErrorDelete(error); }
};
using OwnedError = std::unique_ptr<Error, DeleteError>;

struct Failure : std::runtime_error {
    Failure(Code code, const std::string& message) : std::runtime_error(message), code(code) {}

    Code code;
};

[[noreturn]] inline void refuse(const std::string& cause) { throw Failure(Code::invalid_argument, cause); }

inline void check(Error* returned) {
    const OwnedError error{returned};
    if (error) throw Failure(TRITONSERVER_ErrorCode(returned), TRITONSERVER_ErrorMessage(returned));
}

inline void check_status(int status) {
    if (status == MIPL_OK) return;
    const Code code = status == MIPL_BAD_INPUT   ? Code::invalid_argument
                      : status == MIPL_NO_MEMORY ? Code::unavailable
                                                 : Code::internal;
    throw Failure(code, mipl_last_error());
}

// What `body` threw, or null. No exception may reach the server.
template <class Body>
OwnedError attempt(const Body& body) noexcept {
    try {
        body();
        return nullptr;
    } catch (const Failure& failure) {
        return OwnedError{TRITONSERVER_ErrorNew(failure.code, failure.what())};
    } catch (const std::bad_alloc&) {
        return OwnedError{TRITONSERVER_ErrorNew(Code::unavailable, "out of memory")};
    } catch (const std::exception& error) {
        return OwnedError{TRITONSERVER_ErrorNew(Code::internal, error.what())};
    }
}

inline void log(LogLevel level, const char* message) noexcept {
    const OwnedError ignored{TRITONSERVER_LogMessage(level, "mipl", 0, message)};
}

// For a failure that there is no client to tell of.
inline void log_failure(Error* returned) noexcept {
    if (const OwnedError error{returned}) log(LogLevel::error, TRITONSERVER_ErrorMessage(returned));
}

}  // namespace mipl::triton
