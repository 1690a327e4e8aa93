package lockstep_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// The codecs convert between the two types by number.
func TestCloseCausesHaveTheSchemasNumbers(t *testing.T) {
	causes := map[schema.CloseCause]lockstep.CloseCause{
		schema.CloseCauseNone:          0,
		schema.CloseCauseClient:        lockstep.ClosedByClient,
		schema.CloseCauseService:       lockstep.ClosedByService,
		schema.CloseCauseExpired:       lockstep.Expired,
		schema.CloseCauseSlowConsumer:  lockstep.SlowConsumer,
		schema.CloseCauseReplyTooLarge: lockstep.ReplyTooLarge,
		schema.CloseCauseQuarantined:   lockstep.Quarantined,
		schema.CloseCauseOperator:      lockstep.ClosedByOperator,
	}
	assert.Len(t, causes, len(schema.EnumNamesCloseCause))
	for number, cause := range causes {
		assert.EqualValues(t, number, cause, "%v", number)
	}
}
