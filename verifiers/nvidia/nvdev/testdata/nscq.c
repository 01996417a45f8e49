// A stand-in for libnvidia-nscq.so.2. The test sets its state with macros.
#include <string.h>

#include "files.h"

typedef struct {
	int8_t rc;
	void *session;
} result;

typedef struct {
	uint32_t size;
	uint8_t data[0x2000];
} report;

typedef struct {
	uint8_t data[0x1400];
	uint32_t size;
} chain;

static uint8_t nonce[32];

result nscq_session_create(uint32_t flags) { return (result){flags == 1 ? SESSION : -1, nonce}; }
void nscq_session_destroy(void *session) { memset(session, 0, sizeof nonce); }

int8_t nscq_session_set_input(void *session, uint32_t flags, void *input, uint32_t size) {
	if (size != sizeof nonce) {
		return -1;
	}
	memcpy(session, input, size);
	return 0;
}

int8_t nscq_session_path_observe(void *session, const char *path, void *callback, void *data, uint32_t flags) {
	for (int i = 0; i < SWITCHES; i++) {
		uint8_t uuid[16] = {[15] = i};
		if (strcmp(path, "/{nvswitch}/config/pcie_mode") == 0) {
			((void (*)(uint8_t *, int8_t, int8_t, void *))callback)(uuid, 0, i == SWITCHES - 1 ? LAST_SWITCH_MODE : 3, data);
		} else if (strcmp(path, "/{nvswitch}/config/certificate") == 0) {
			// In reverse, since only the UUID ties a chain to its report.
			uuid[15] = SWITCHES - 1 - i;
			chain c;
			c.size = load("switch", uuid[15], "chain", c.data, sizeof c.data);
			((void (*)(uint8_t *, int8_t, chain, void *))callback)(uuid, 0, c, data);
		} else if (strcmp(path, "/{nvswitch}/config/attestation_report") == 0) {
			report r;
			r.size = load_report("switch", i, session, r.data, sizeof r.data);
			((void (*)(uint8_t *, int8_t, report, void *))callback)(uuid, r.size > 0 ? 0 : -9, r, data);
		} else {
			return -1;
		}
	}
	return 0;
}
