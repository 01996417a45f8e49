// The part of NSCQ that attestation needs, behind one call that Go can make.
#include <stdint.h>

#define AG_MAX_SWITCHES 32

// These two have the layout that NSCQ passes to its callbacks, by value.
typedef struct {
	uint32_t size;
	uint8_t data[0x2000];
} ag_report;

typedef struct {
	uint8_t data[0x1400];
	uint32_t size;
} ag_chain;

typedef struct {
	uint8_t uuid[16];
	int8_t pcie_mode;
	ag_report report;
	ag_chain chain;
} ag_switch;

typedef struct {
	int count;
	int rc; // NSCQ's code for the step that failed
	ag_switch switches[AG_MAX_SWITCHES];
} ag_switches;

// Fills in out, which must be zeroed. Returns NULL, or the step that failed.
const char *ag_collect_switches(const char *library, uint8_t nonce[32], ag_switches *out);
