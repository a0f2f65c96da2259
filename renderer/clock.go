package main

import (
	"text/template"
	"time"
	// The confined process cannot read the system's time zones.
	_ "time/tzdata"
)

// stoppedClock gives a chart the same time at every rendering.
type stoppedClock struct {
	now     time.Time
	wasRead bool
}

func (c *stoppedClock) read() time.Time {
	c.wasRead = true
	return c.now
}

// functions replace all those of sprig that read the system's clock.
func (c *stoppedClock) functions() template.FuncMap {
	const htmlLayout = "2006-01-02"
	return template.FuncMap{
		"now":            c.read,
		"ago":            func(date any) string { return c.read().Sub(c.timeOf(date)).Round(time.Second).String() },
		"durationRound":  c.durationRound,
		"date":           func(layout string, date any) string { return c.format(layout, date, "UTC") },
		"dateInZone":     c.format,
		"date_in_zone":   c.format,
		"htmlDate":       func(date any) string { return c.format(htmlLayout, date, "UTC") },
		"htmlDateInZone": func(date any, zone string) string { return c.format(htmlLayout, date, zone) },
	}
}

// timeOf reads a date as sprig does, for which a value of any other type means now.
func (c *stoppedClock) timeOf(date any) time.Time {
	switch date := date.(type) {
	case time.Time:
		return date
	case int:
		return time.Unix(int64(date), 0)
	case int64:
		return time.Unix(date, 0)
	}
	return c.read()
}

func (c *stoppedClock) format(layout string, date any, zone string) string {
	return sprigFunctions["dateInZone"].(func(string, any, string) string)(layout, c.timeOf(date), zone)
}

func (c *stoppedClock) durationRound(duration any) string {
	if since, isTime := duration.(time.Time); isTime {
		duration = int64(c.read().Sub(since))
	}
	return sprigFunctions["durationRound"].(func(any) string)(duration)
}
