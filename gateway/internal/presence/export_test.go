package presence

const MaxRooms = maxRooms

var Shareable = shareable
