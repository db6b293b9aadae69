/* Stands in for a Triton of another release, on a machine with a GPU, as far as loading version 1 of a model there:
 *
 *     other_server BACKEND MAJOR MINOR MODEL_FOLDER
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KIND_GPU = 2 };
static char **arguments;

void *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor) {
    *major = atoi(arguments[2]);
    *minor = atoi(arguments[3]);
    return NULL;
}
void *TRITONBACKEND_ModelInstanceModel(void *instance, void **model) { return *model = NULL; }
void *TRITONBACKEND_ModelInstanceKind(void *instance, int *kind) { *kind = KIND_GPU; return NULL; }
void *TRITONBACKEND_ModelInstanceDeviceId(void *instance, int32_t *gpu) { *gpu = 0; return NULL; }
void *TRITONBACKEND_ModelRepository(void *model, int *type, char **folder) { *folder = arguments[4]; return NULL; }
void *TRITONBACKEND_ModelVersion(void *model, uint64_t *version) { *version = 1; return NULL; }
void *TRITONSERVER_ErrorNew(int code, const char *message) { return strdup(message); }

/* The backend's error, or NULL. */
static const char *call(void *backend, const char *name) {
    const char *(*function)(void *) = dlsym(backend, name);
    return function(NULL);
}

int main(int count, char **given) {
    arguments = given;
    void *backend = dlopen(arguments[1], RTLD_LAZY);
    const char *error = backend ? call(backend, "TRITONBACKEND_Initialize") : dlerror();
    if (!error) error = call(backend, "TRITONBACKEND_ModelInstanceInitialize");
    puts(error ? error : "loaded");
    return 0;
}
