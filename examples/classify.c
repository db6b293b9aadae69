/* Classifies bags, each a text file with a line of numbers for every instance:
 *
 *     classify model.mipl bag.csv ...
 *
 * For each it prints the most probable class and every class's probability, separated by tabs.
 */
#include <mipl.h>
#include <stdio.h>
#include <stdlib.h>

/* Returns the numbers in a file, between commas or spaces, or NULL if it holds anything else. */
static float *read_numbers(const char *path, int64_t *count) {
    FILE *file = fopen(path, "r");
    float *numbers = NULL, number;
    int64_t room = 0;
    int scanned;
    if (!file) return NULL;
    for (*count = 0; (scanned = fscanf(file, "%f ,", &number)) == 1; numbers[(*count)++] = number) {
        if (*count == room) {
            float *larger = realloc(numbers, (room = 2 * room + 1024) * sizeof *numbers);
            if (!larger) break;
            numbers = larger;
        }
    }
    fclose(file);
    if (scanned == EOF) return numbers;
    free(numbers);
    return NULL;
}

/* Returns NULL, or what went wrong. */
static const char *classify(const mipl_model *model, const float *instances, int64_t values) {
    const int64_t classes = mipl_class_count(model), offsets[2] = {0, values / mipl_width(model)};
    int64_t best = 0, c;
    float *probabilities;
    if (values % mipl_width(model) != 0) return "its instances do not have the model's width";
    if (!(probabilities = malloc(classes * sizeof *probabilities))) return "out of memory";

    if (mipl_predict(model, instances, offsets[1], offsets, 1, probabilities) != MIPL_OK) {
        free(probabilities);
        return mipl_last_error();
    }
    for (c = 1; c < classes; ++c) {
        if (probabilities[c] > probabilities[best]) best = c;
    }
    printf("%s", mipl_class_name(model, best));
    for (c = 0; c < classes; ++c) printf("\t%.9g", probabilities[c]);
    printf("\n");
    free(probabilities);
    return NULL;
}

int main(int argc, char **argv) {
    mipl_model *model;
    const char *error = NULL;
    int i;
    if (argc < 3) {
        fprintf(stderr, "usage: %s model.mipl bag.csv ...\n", argv[0]);
        return 2;
    }
    if (mipl_open(argv[1], NULL, &model) != MIPL_OK) {
        fprintf(stderr, "error: %s\n", mipl_last_error());
        return 2;
    }
    for (i = 2; i < argc && !error; ++i) {
        int64_t values;
        float *instances = read_numbers(argv[i], &values);
        error = instances ? classify(model, instances, values) : "cannot be read as numbers";
        if (error) fprintf(stderr, "error: %s: %s\n", argv[i], error);
        free(instances);
    }
    mipl_close(model);
    return error ? 2 : 0;
}
